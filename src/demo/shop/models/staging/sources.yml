version: 2

sources:
  - name: shop
    schema: raw
    loaded_at_field: _loaded_at
    freshness:
      warn_after: {count: 12, period: hour}
      error_after: {count: 24, period: hour}
    tables:
      - name: orders
        description: Online orders. The loader keeps one week.
      - name: events
        description: Page views and cart events from the web shop.
      - name: payments
        description: Card and wallet payments from the payment provider.
      - name: shipments
        description: Parcels, from the carriers' tracking feeds.
      - name: till_sales
        description: Sales in the stores. A till that is offline uploads later.
      - name: invoices
        description: Subscription invoices.
      - name: refunds
        description: Money paid back, in full or in parts.
      - name: pickups
        description: Online orders that were collected in a store.
      - name: stores
        description: The stores, as they are today.
        freshness: null
      - name: stock
        description: The latest count of each product in each store.
