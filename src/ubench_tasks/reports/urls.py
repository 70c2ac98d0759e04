"""URLs of the pages of `ubench serve`, to which reports link."""

from urllib.parse import quote, urlencode


def build_url(*segments: str, **query: object) -> str:
    """Return a root-relative URL with the path `segments` and the parameters `query`.

    Both are percent-encoded. A parameter that is None or "" is omitted.
    """
    path = "/" + "/".join(quote(segment, safe="") for segment in segments)
    parameters = {name: value for name, value in query.items() if value not in (None, "")}
    if not parameters:
        return path
    return f"{path}?{urlencode(parameters, errors='replace')}"


def build_case_url(run_id: str, benchmark_name: str, case_id: str) -> str:
    """Return the URL of the page with the attempts at `case_id` in the run `run_id`."""
    return build_url("run", run_id, benchmark_name, "case", id=case_id)
