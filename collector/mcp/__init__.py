"""Read-only tools for an assistant, over the Model Context Protocol. Only `server` needs the SDK."""
