# Video files that a table or a list names, with their labels and any segments.
defaults: [folder, _self_]

annotations: ???
