apiVersion: v3.2.0
kind: DataContract
id: app-events
name: User events
version: 1.1.0
status: active
domain: product
description:
  purpose: One row for each thing that a signed-in user does in the app.

servers:
  - {server: demo, type: local, format: csv, path: "../lake/events/*.csv"}

team:
  name: app-platform
  members:
    - {username: app-platform@example.com, role: owner}
support:
  - {channel: "#app-data-alerts", tool: slack, scope: notifications}
authoritativeDefinitions:
  - {type: runbook, url: "${RUNBOOKS:-data/runbooks}/events.md"}

schema:
  - name: events
    logicalType: object
    properties:
      - name: event_id
        logicalType: string
        required: true
        unique: true
        logicalTypeOptions: {format: uuid}
      - name: occurred_at
        logicalType: timestamp
        required: true
      - name: user_id
        logicalType: string
        required: true
        classification: restricted
      - name: event_type
        logicalType: string
        required: true
        enum: [{value: view}, {value: search}, {value: add_to_cart}, {value: purchase}]
      - name: platform
        logicalType: string
        required: true
        enum: [{value: ios}, {value: android}, {value: web}]
        quality:
          - id: same_mix
            type: custom
            engine: contract-ops
            severity: warning
            implementation: {check: distance, method: psi, threshold: 0.2}
      - name: duration_ms
        logicalType: integer
        logicalTypeOptions: {minimum: 0}
        customProperties:
          - {property: unit, value: milliseconds}
        quality:
          - {id: mostly_timed, metric: nullValues, unit: percent, mustBeLessThan: 10}
      - name: campaign
        logicalType: string
        quality:
          - {id: always_known, metric: nullValues, unit: percent, mustBeLessOrEqualTo: 0.01, severity: warning}
    quality:
      - {id: volume, metric: rowCount, mustBeGreaterThan: 300}

slaProperties:
  - property: latency
    value: 2
    unit: h
    element: events.occurred_at
    customProperties:
      - {property: objective, value: {targetPercent: 95, window: P7D}}

customProperties:
  - {property: schedule, value: {cron: "0 */3 * * *"}}
  - {property: window, value: {column: events.occurred_at, every: P1D, delay: PT6H}}
  - {property: deadLetter, value: {maxRejectedPercent: 5, retention: P30D}}
  - property: consumers
    value:
      - name: funnel-dashboard
        team: growth
        channel: "#growth-data"
        uses: [events]
