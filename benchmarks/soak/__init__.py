"""The soak. Each of plans, setters, repeats, amendments and labelled is one kind of job, with its judge."""
