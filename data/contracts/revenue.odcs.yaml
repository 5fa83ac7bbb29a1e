apiVersion: v3.2.0
kind: DataContract
id: shop-revenue
name: Daily revenue
version: 1.0.0
status: active
domain: shop
description:
  purpose: One row for each day and country, built every night from the orders.

servers:
  - {server: demo, type: local, format: parquet, path: "../lake/revenue/*.parquet"}

team:
  name: finance-analytics
  members:
    - {username: finance-analytics@example.com, role: owner}
support:
  - {channel: "#checkout-data-alerts", tool: slack, scope: notifications}
authoritativeDefinitions:
  - {type: runbook, url: "${RUNBOOKS:-data/runbooks}/revenue.md"}

schema:
  - name: revenue
    logicalType: object
    properties:
      - name: day
        logicalType: date
        primaryKey: true
      - name: country
        logicalType: string
        primaryKey: true
      - name: revenue_cents
        logicalType: integer
        required: true
        customProperties:
          - {property: unit, value: cents}
    quality:
      - id: matches-orders
        type: custom
        engine: contract-ops
        implementation:
          check: reconcile
          expression: sum(revenue_cents)
          against: orders.odcs.yaml#orders
          againstExpression: sum(total_cents)
          tolerancePercent: 0.1
      - id: revenue
        type: custom
        engine: contract-ops
        implementation: {check: metric, expression: sum(revenue_cents), by: country}
    customProperties:
      # Five rows a day have no distribution to watch. The metric follows each of them instead.
      - {property: drift, value: false}

customProperties:
  - {property: window, value: {column: revenue.day, every: P1D, delay: PT2H}}
  - property: consumers
    value:
      - {name: finance-report, team: finance-analytics, criticality: high}
