apiVersion: v3.2.0
kind: DataContract
id: nyc-flights
name: New York departures
version: 1.0.0
status: active
domain: operations
description:
  purpose: One row for each flight that is scheduled to leave a New York airport.

servers:
  - {server: demo, type: local, format: parquet, path: "../lake/flights/*.parquet"}

team:
  name: flight-data
  members:
    - {username: flight-data@example.com, role: owner}
support:
  - {channel: "#flight-data-alerts", tool: slack, scope: notifications}
authoritativeDefinitions:
  - {type: runbook, url: "${RUNBOOKS:-data/runbooks}/flights.md"}

schema:
  - name: flights
    logicalType: object
    customProperties:
      - {property: drift, value: {segmentBy: carrier}}
    properties:
      - name: scheduled_at
        logicalType: timestamp
        required: true
        logicalTypeOptions: {defaultTimezone: America/New_York}
      - name: carrier
        logicalType: string
        required: true
        logicalTypeOptions: {pattern: "^[A-Z0-9]{2}$"}
      - name: flight
        logicalType: integer
        required: true
        customProperties:
          - {property: drift, value: false}
      - name: origin
        logicalType: string
        required: true
        enum: [{value: EWR}, {value: JFK}, {value: LGA}]
      - name: dest
        logicalType: string
        required: true
        logicalTypeOptions: {pattern: "^[A-Z]{3}$"}
      - name: dep_delay
        logicalType: integer
        description: Null for a cancelled flight.
        customProperties:
          - {property: unit, value: minutes}
        quality:
          - {id: mostly_flown, metric: nullValues, unit: percent, mustBeLessThan: 25}
      - name: arr_delay
        logicalType: integer
        customProperties:
          - {property: unit, value: minutes}
      - name: air_time
        logicalType: integer
        logicalTypeOptions: {minimum: 10, maximum: 900}
        customProperties:
          - {property: unit, value: minutes}
      - name: distance
        logicalType: integer
        required: true
        logicalTypeOptions: {minimum: 1, maximum: 6000}
        customProperties:
          - {property: unit, value: miles}
        quality:
          - id: same_routes
            type: custom
            engine: contract-ops
            implementation: {check: distance, method: ks, baseline: P28D, threshold: 0.15}
    quality:
      - {id: volume, metric: rowCount, mustBeBetween: [500, 1300]}
      - id: listed_once
        metric: duplicateValues
        mustBe: 0
        arguments: {properties: [scheduled_at, carrier, flight]}

slaProperties:
  - {property: latency, value: 12, unit: h, element: flights.scheduled_at}

customProperties:
  - {property: schedule, value: {cron: "*/15 * * * *"}}
  - {property: window, value: {column: flights.scheduled_at, every: P1D, timezone: America/New_York}}
  - property: consumers
    value:
      - name: punctuality-report
        team: operations-analytics
        uses: [flights]
