# Everyone in the default group may queue any plan on any device, and call no functions.
user_groups:
  root:
    allowed_plans: [null]
    forbidden_plans: [":^_"]
    allowed_devices: [null]
    forbidden_devices: [":^_:?.*"]
  primary:
    allowed_plans: [":.*"]
    allowed_devices: [":?.*"]
