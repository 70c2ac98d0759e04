name: orders
description: Calls the right tool for an order, and none for small talk.
system: >-
  You are the assistant of a shop. If the customer only thanks you or says goodbye, reply in words,
  without a tool.
tools:
  - name: track_order
    description: Tells where an order is.
    parameters: &order {type: object, properties: {order: {type: integer}}, required: [order]}
  - name: cancel_order
    description: Cancels an order.
    parameters: *order
data: {test: orders.jsonl}
checks: [tool_calls]
