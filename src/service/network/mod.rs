//! What confined agents may reach on the network, what they have reached, and what they were refused.

pub(crate) mod lists;
pub(crate) mod reached;
mod reports;
pub(crate) mod waiting;
