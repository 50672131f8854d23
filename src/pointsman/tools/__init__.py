"""What agents can call: typed functions, built-ins and MCP tools."""
