//! Where the clients of OData and of Microsoft Graph disagree.

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Dialect {
    /// Bodies as in OData, and URLs as in Graph.
    #[default]
    Mixed,
    /// Every body that is not JSON is standard base64, text too.
    Graph,
    /// A URL that starts with `/` is a path on the host.
    OData,
}
