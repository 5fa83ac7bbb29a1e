# For "Create New App", "From a manifest" at https://api.slack.com/apps
display_information:
  name: contract-ops
  description: Alerts for data contracts
features:
  bot_user:
    display_name: contract-ops
oauth_config:
  scopes:
    bot:
      - chat:write      # to post and update alerts, in the channels that the app is invited to
      - reactions:read  # to take an eyes reaction as an acknowledgement
