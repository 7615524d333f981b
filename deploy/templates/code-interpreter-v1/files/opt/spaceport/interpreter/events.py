"""Turns a kernel's messages into the lines that the SDKs read."""

import json
import re
import time
from typing import Any

Event = dict[str, Any]

DATA_TYPE = "application/vnd.spaceport.table+json"
CHART_TYPE = "application/vnd.spaceport.chart+json"
FIELDS = {
    "text/plain": "text",
    "text/html": "html",
    "text/markdown": "markdown",
    "text/latex": "latex",
    "image/svg+xml": "svg",
    "image/png": "png",
    "image/jpeg": "jpeg",
    "application/pdf": "pdf",
    "application/json": "json",
    "application/javascript": "javascript",
    DATA_TYPE: "data",
    CHART_TYPE: "chart",
}
STATE_LOST = "The context has a new one, and has lost its state."
COLOURS = re.compile(r"\x1b\[[0-9;]*m")


def error(name: str, value: str, traceback: str = "") -> Event:
    return {"type": "error", "name": name, "value": value, "traceback": traceback}


def _result(bundle: dict[str, Any], is_main: bool) -> Event:
    event: Event = {"type": "result", "is_main_result": is_main}
    for kind, value in bundle.items():
        if kind not in FIELDS:
            event.setdefault("extra", {})[kind] = value
        elif FIELDS[kind] in ("png", "jpeg", "pdf"):
            event[FIELDS[kind]] = str(value).replace("\n", "")
        else:
            event[FIELDS[kind]] = value
    return event


def translate(kind: str, content: dict[str, Any]) -> Event | None:
    match kind:
        case "execute_input":
            return {"type": "number_of_executions", "execution_count": content["execution_count"]}
        case "stream":
            return {"type": content["name"], "text": content["text"], "timestamp": time.time_ns()}
        case "execute_result" | "display_data" | "update_display_data":
            return _result(content["data"], kind == "execute_result")
        case "error":
            traceback = COLOURS.sub("", "\n".join(content["traceback"]))
            return error(content["ename"], content["evalue"], traceback)
    return None


def encode(event: Event) -> bytes:
    """In ASCII, because a client may decode each piece that it receives by itself."""
    try:
        text = json.dumps(event, allow_nan=False)
    except ValueError:
        text = json.dumps(json.loads(json.dumps(event), parse_constant=lambda _: None))
    return text.encode() + b"\n"
