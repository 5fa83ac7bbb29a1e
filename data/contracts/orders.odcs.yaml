apiVersion: v3.2.0
kind: DataContract
id: shop-orders
name: Orders
version: 1.4.0
status: active
domain: shop
description:
  purpose: One row for each order that is submitted at checkout.

servers:
  - {server: demo, type: local, format: parquet, path: "../lake/orders/*.parquet"}

team:
  name: checkout
  members:
    - {username: checkout-oncall@example.com, role: owner}
support:
  - {channel: "#checkout-data-alerts", tool: slack, scope: notifications}
authoritativeDefinitions:
  - {type: runbook, url: "${RUNBOOKS:-data/runbooks}/orders.md"}

schema:
  - name: orders
    logicalType: object
    properties:
      - name: order_id
        logicalType: string
        required: true
        primaryKey: true
        logicalTypeOptions: {pattern: "^ORD-[0-9]{7}$"}
      - name: placed_at
        logicalType: timestamp
        required: true
      - name: status
        logicalType: string
        required: true
        enum: [{value: placed}, {value: shipped}, {value: cancelled}]
      - name: country
        logicalType: string
        required: true
        logicalTypeOptions: {format: iso3166}
      - name: quantity
        logicalType: integer
        required: true
        logicalTypeOptions: {minimum: 1}
      - name: total_cents
        logicalType: integer
        required: true
        description: Gross total, tax included.
        logicalTypeOptions: {minimum: 0}
        authoritativeDefinitions:
          - {type: runbook, url: "${RUNBOOKS:-data/runbooks}/orders.md#amounts"}
        customProperties:
          - {property: unit, value: cents}
        quality:
          - id: steady
            type: custom
            engine: contract-ops
            implementation: {check: distance, method: ks, baseline: P28D, threshold: 0.15}
      - name: till_code
        logicalType: string
        required: true
        description: From the days of the shop's own tills.
      - name: email
        logicalType: string
        classification: confidential
        description: Null means a guest checkout.
        logicalTypeOptions: {format: email}
        quality:
          - {id: mostly_known, metric: nullValues, unit: percent, mustBeLessOrEqualTo: 25}
    quality:
      - {id: volume, metric: rowCount, mustBeBetween: [500, 3000]}

slaProperties:
  - property: latency
    value: 6
    unit: h
    element: orders.placed_at
    authoritativeDefinitions:
      - {type: runbook, url: "${RUNBOOKS:-data/runbooks}/orders.md#late-loads"}

customProperties:
  # Every minute, so that a tick can be watched. The default is hourly.
  - {property: schedule, value: {cron: "* * * * *"}}
  - {property: window, value: {column: orders.placed_at, every: P1D, delay: PT2H}}
  - property: consumers
    value:
      - name: revenue-dashboard
        team: finance-analytics
        channel: "#finance-data"
        criticality: high
        uses: [orders.order_id, orders.placed_at, orders.status, orders.total_cents]
      - {name: stock-forecast, team: supply, uses: [orders.placed_at, orders.country, orders.quantity]}
