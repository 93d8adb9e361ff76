//! The names by which agents find hallpass.

/// The name of hallpass's MCP server in an agent's configuration.
pub(crate) const SERVER_NAME: &str = "hallpass";
/// Holds a thread's credential, for the agents that need it in their environment.
pub(crate) const TOKEN_VARIABLE: &str = "HALLPASS_THREAD_TOKEN";
/// Holds the URL of the MCP endpoint, for joined agents and `hallpass mcp`.
pub(crate) const URL_VARIABLE: &str = "HALLPASS_MCP_URL";
