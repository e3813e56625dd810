hook: true
widget:
  sample:
    hooks: []
