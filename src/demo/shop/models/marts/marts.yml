version: 2

models:
  - name: fct_orders
    description: One row for each online order. Each run looks back 2 days.
    columns:
      - {name: order_sk, data_tests: [unique, not_null]}
      - {name: order_number, description: Counted in each store on its own., data_tests: [not_null]}
  - name: fct_events
    description: One row for each event in the web shop. Each run looks back 2 days.
    columns:
      - {name: event_id, data_tests: [unique, not_null]}
  - name: agg_daily_traffic
    description: Traffic by day and device. Each run counts the last 3 days again.
  - name: fct_payments
    description: One row for each payment.
  - name: fct_shipments
    description: One row for each parcel. Each run looks back 3 days.
    columns:
      - {name: shipment_id, data_tests: [unique, not_null]}
  - name: fct_till_sales
    description: One row for each sale in a store. Each run looks back 6 hours.
    columns:
      - {name: sale_id, data_tests: [unique, not_null]}
  - name: agg_store_sales
    description: Takings by day and store. Each run counts the last 2 days again.
  - name: fct_invoices
    description: One row for each subscription invoice. Each run looks back 2 days.
    columns:
      - {name: invoice_id, data_tests: [unique, not_null]}
  - name: agg_monthly_revenue
    description: Subscription revenue by month and plan. Each run looks back 1 month.
  - name: fct_refunds
    description: One row for each refund. Each run looks back 2 days.
  - name: fct_pickups
    description: One row for each online order collected in a store. Each run looks back 2 days.
    columns:
      - {name: pickup_id, data_tests: [unique, not_null]}
  - name: fct_stock_levels
    description: Units of each product in each store, by day.

exposures:
  - name: sales_dashboard
    type: dashboard
    owner: {name: Analytics}
    depends_on: [ref('fct_orders'), ref('agg_store_sales')]
  - name: board_report
    type: analysis
    owner: {name: Finance}
    depends_on: [ref('agg_monthly_revenue')]
