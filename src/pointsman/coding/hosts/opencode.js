// Written by `pointsman code install opencode`. Installing again replaces this file, and --undo removes it.
import { execFile } from "node:child_process";

const { launcher, mcp } = SETTINGS;
const server = { type: "local", command: [...launcher, "mcp"] };

// What the hook says about a prompt. Any failure gives nothing, so a prompt is never blocked.
async function advice(prompt, sessionID, cwd, getSession, agent) {
  try {
    const session = prompt && (await getSession());
    // A subagent's prompt is work that has been routed already.
    if (!prompt || session?.parentID) return "";
    const permission_mode = (agent ?? session?.agent) === "plan" ? "plan" : "default";
    const event = { hook_event_name: "UserPromptSubmit", session_id: sessionID, cwd, prompt, permission_mode };
    const [command, ...rest] = [...launcher, "code", "hook", "--host", "opencode"];
    const output = await new Promise((resolve) => {
      const child = execFile(command, rest, { timeout: 10000, windowsHide: true }, (error, stdout) =>
        resolve(error ? "" : stdout.trim()),
      );
      child.stdin.on("error", () => {});
      child.stdin.end(JSON.stringify(event));
    });
    return output.startsWith("{") ? JSON.parse(output).hookSpecificOutput.additionalContext : output;
  } catch {
    return "";
  }
}

export default {
  id: "pointsman",

  // OpenCode 1
  server: async ({ directory, client }) => ({
    config: async (config) => {
      if (mcp) config.mcp = { pointsman: server, ...config.mcp };
    },
    "chat.message": async ({ sessionID, agent }, { message, parts }) => {
      const typed = parts.filter((part) => part.type === "text" && !part.synthetic);
      const getSession = async () => (await client?.session.get({ path: { id: sessionID } }))?.data;
      const prompt = typed.map((part) => part.text).join("\n");
      const text = await advice(prompt, sessionID, directory, getSession, message.agent ?? agent);
      if (!text) return;
      // Parts are ordered by id, so this one follows the prompt.
      const id = `${typed.at(-1).id}p`;
      parts.push({ id, sessionID, messageID: message.id, type: "text", text, synthetic: true });
    },
  }),

  // OpenCode 2
  async setup(ctx) {
    await ctx.session?.hook("prompt", async ({ sessionID, prompt }) => {
      const text = await advice(prompt.text, sessionID, ctx.location.directory, () => ctx.session.get?.({ sessionID }));
      if (text) prompt.text += `\n\n${text}`;
    });
    if (mcp) {
      await ctx.mcp?.transform((servers) => {
        if (!servers.get("pointsman")) servers.set("pointsman", server);
      });
    }
  },
};
