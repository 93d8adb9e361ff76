"""The four model APIs: reading a request as a conversation, and writing a reply as a stream of events."""

import base64
import json
import struct
import uuid
import zlib
from dataclasses import dataclass, field
from typing import Any

Json = Any


@dataclass
class Call:
    """A tool call, under the name that the agent gave its model."""

    name: str
    arguments: Json
    namespace: str | None = None


@dataclass
class Conversation:
    """What a model is shown, less its own words. Each part is `("prompt", text)` or `("result", text)`."""

    has_tools: bool
    parts: list[tuple[str, str]] = field(default_factory=list)
    # The request as it came.
    path: str = ""
    body: Json = None

    def add(self, kind: str, content: Json) -> None:
        if not isinstance(content, str):
            content = "\n".join(part.get("text", "") for part in content or [])
        self.parts.append((kind, content))


def tool_names(body: Json) -> set[str]:
    """The tools that a request offers, in any of the dialects."""

    def names(tool: Json) -> list[str]:
        if inner := tool.get("tools") or tool.get("functionDeclarations"):
            return [] if tool.get("name", "").startswith("mcp__") else [name for it in inner for name in names(it)]
        return [tool.get("function", tool).get("name") or tool["type"]]

    listed = [tool for item in body.get("input", []) for tool in item.get("tools", [])]
    return {name for tool in (*body.get("tools", []), *listed) for name in names(tool)}


def fresh(prefix: str) -> str:
    return prefix + uuid.uuid4().hex[:24]


def named(*events: Json) -> str:
    return "".join(f"event: {event['type']}\ndata: {json.dumps(event)}\n\n" for event in events)


def unnamed(*events: Json) -> str:
    return "".join(f"data: {json.dumps(event)}\n\n" for event in events)


class Messages:
    """Anthropic's."""

    @staticmethod
    def read(body: Json) -> Conversation:
        seen = Conversation(bool(body.get("tools")))
        for message in body["messages"]:
            if message["role"] == "assistant":
                continue
            content = message["content"]
            for block in [{"type": "text", "text": content}] if isinstance(content, str) else content:
                if block["type"] == "tool_result":
                    seen.add("result", block.get("content"))
                else:
                    seen.add("prompt", [block])
        return seen

    @staticmethod
    def write(reply: Call | str) -> str:
        if isinstance(reply, Call):
            block = {"type": "tool_use", "id": fresh("toolu_"), "name": reply.name, "input": {}}
            delta, stop = {"type": "input_json_delta", "partial_json": json.dumps(reply.arguments)}, "tool_use"
        else:
            block, delta, stop = {"type": "text", "text": ""}, {"type": "text_delta", "text": reply}, "end_turn"
        usage = {"input_tokens": 1, "output_tokens": 1}
        message = {"id": fresh("msg_"), "type": "message", "role": "assistant", "model": "scripted"}
        return named(
            {"type": "message_start", "message": message | {"content": [], "usage": usage}},
            {"type": "content_block_start", "index": 0, "content_block": block},
            {"type": "content_block_delta", "index": 0, "delta": delta},
            {"type": "content_block_stop", "index": 0},
            {"type": "message_delta", "delta": {"stop_reason": stop}, "usage": usage},
            {"type": "message_stop"},
        )


class Bedrock(Messages):
    """Anthropic's events, each in a frame of Amazon's event stream."""

    content_type = "application/vnd.amazon.eventstream"

    @staticmethod
    def frames(events: str) -> bytes:
        pairs = (b":event-type", b"chunk"), (b":message-type", b"event")
        headers = b"".join(bytes([len(k)]) + k + struct.pack(">BH", 7, len(v)) + v for k, v in pairs)
        stream = b""
        for event in (line[6:] for line in events.encode().splitlines() if line.startswith(b"data: ")):
            payload = json.dumps({"bytes": base64.b64encode(event).decode()}).encode()
            prelude = struct.pack(">II", 16 + len(headers) + len(payload), len(headers))
            frame = prelude + struct.pack(">I", zlib.crc32(prelude)) + headers + payload
            stream += frame + struct.pack(">I", zlib.crc32(frame))
        return stream


class Responses:
    """OpenAI's."""

    @staticmethod
    def read(body: Json) -> Conversation:
        # A request for a title comes with the tools too, and asks for JSON.
        seen = Conversation(bool(tool_names(body)) and "format" not in (body.get("text") or {}))
        for item in body["input"]:
            if item.get("type") == "function_call_output":
                seen.add("result", item["output"])
            elif item.get("role") == "user":
                seen.add("prompt", item["content"])
        return seen

    @staticmethod
    def write(reply: Call | str) -> str:
        if isinstance(reply, Call):
            item = {"type": "function_call", "id": fresh("fc_"), "call_id": fresh("call_"), "name": reply.name}
            item |= {"namespace": reply.namespace, "arguments": json.dumps(reply.arguments)}
            start = [{"type": "response.output_item.added", "output_index": 0, "item": item}]
        else:
            item = {"type": "message", "id": fresh("msg_"), "role": "assistant", "content": []}
            start = [
                {"type": "response.output_item.added", "output_index": 0, "item": item},
                {"type": "response.output_text.delta", "output_index": 0, "item_id": item["id"], "delta": reply},
            ]
            item = item | {"content": [{"type": "output_text", "text": reply}]}
        response = {"id": fresh("resp_"), "usage": {"input_tokens": 1, "output_tokens": 1, "total_tokens": 2}}
        return named(
            {"type": "response.created", "response": response},
            *start,
            {"type": "response.output_item.done", "output_index": 0, "item": item},
            {"type": "response.completed", "response": response},
        )


class Completions:
    """OpenAI's older one."""

    @staticmethod
    def read(body: Json) -> Conversation:
        seen = Conversation(bool(body.get("tools")))
        for message in body["messages"]:
            if kind := {"user": "prompt", "tool": "result"}.get(message["role"]):
                seen.add(kind, message["content"])
        return seen

    @staticmethod
    def write(reply: Call | str) -> str:
        if isinstance(reply, Call):
            function = {"name": reply.name, "arguments": json.dumps(reply.arguments)}
            call = {"index": 0, "id": fresh("call_"), "type": "function", "function": function}
            delta, stop = {"tool_calls": [call]}, "tool_calls"
        else:
            delta, stop = {"content": reply}, "stop"
        chunk = {"id": fresh("chatcmpl-"), "object": "chat.completion.chunk", "model": "scripted"}
        choices = [{"delta": {"role": "assistant"} | delta}, {"delta": {}, "finish_reason": stop}]
        return unnamed(*(chunk | {"choices": [{"index": 0} | choice]} for choice in choices)) + "data: [DONE]\n\n"


class Contents:
    """Google's."""

    @staticmethod
    def read(body: Json) -> Conversation:
        seen = Conversation(bool(body.get("tools")))
        for content in body["contents"]:
            for part in content["parts"] if content["role"] == "user" else []:
                if "functionResponse" in part:
                    seen.add("result", "\n".join(map(str, part["functionResponse"]["response"].values())))
                else:
                    seen.add("prompt", [part])
        return seen

    @staticmethod
    def write(reply: Call | str) -> str:
        is_call = isinstance(reply, Call)
        part = {"functionCall": {"name": reply.name, "args": reply.arguments}} if is_call else {"text": reply}
        candidate = {"index": 0, "content": {"role": "model", "parts": [part]}, "finishReason": "STOP"}
        return unnamed({"candidates": [candidate], "usageMetadata": {"promptTokenCount": 1, "totalTokenCount": 2}})


BY_PATH = {
    "/messages": Messages,
    ":streamRawPredict": Messages,
    "/invoke-with-response-stream": Bedrock,
    "/responses": Responses,
    "/chat/completions": Completions,
    ":streamGenerateContent": Contents,
}
