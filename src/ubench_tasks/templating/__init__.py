"""The two template syntaxes: `{name}` in `placeholders`, and sandboxed Jinja in `jinja`.

Import `jinja` lazily, since Jinja2 adds to the start-up time.
"""
