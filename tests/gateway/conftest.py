import os

# The real Claude Code, Codex and OpenCode are large, so their tests run only where this names the folder that has them.
collect_ignore = [] if os.environ.get("CODING_AGENTS") else ["test_real_agents.py"]
