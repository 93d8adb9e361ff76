// Makes one call on T3 Code's socket, as its own page does. Reads {url, tag, payload}, and prints how the call ended.
import { json } from "node:stream/consumers";

const { url, tag, payload } = await json(process.stdin);
const socket = new WebSocket(url);
socket.onopen = () => socket.send(JSON.stringify({ _tag: "Request", id: "1", tag, payload, headers: [] }));
socket.onmessage = ({ data }) => process.stdout.write(data, () => process.exit(0));
socket.onerror = () => process.exit(1);
