# The calls of support.py, as a plan. Here two refunds are two steps, so neither has to cite the other.
intent: support-plan-5150
goal: Settle on a plan for account 77, and refund two cracked bulbs
steps:
  - id: pro
    tool: set_plan
    args: {account: "77", plan: pro}
  - id: basic
    tool: set_plan
    args: {account: "77", plan: basic}
  - id: back
    tool: set_plan
    args: {account: "77", plan: pro}
  - id: bulb
    tool: refund_order
    args: {order: ORD-1003, cents: 1000, reason: A cracked bulb}
  - id: other_bulb
    tool: refund_order
    args: {order: ORD-1003, cents: 1000, reason: A cracked bulb}
