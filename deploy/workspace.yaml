load_from:
  - grpc_server:
      location_name: contract-ops
      host:
        env: CODE_SERVER_HOST
      port:
        env: CODE_SERVER_PORT
