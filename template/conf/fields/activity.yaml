activity:
  _target_: my_project.fields.activity.Activity
  every: 4
