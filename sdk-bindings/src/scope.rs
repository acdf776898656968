//! A member of `r` that binds an id, so that the operations under it need not be given one.

/// With `name: "shop"`, `r.shop(id).orders.list()` means `r.orders.list(id)`.
#[derive(Debug, PartialEq, Eq)]
pub struct Scope {
    pub name: &'static str,
    /// The argument that it binds.
    pub argument: &'static str,
    /// The namespace whose operations it has directly, as well as under that name.
    pub namespace: &'static str,
}

impl Scope {
    /// The rest of a path that goes through it.
    pub(crate) fn inside<'a>(&self, path: &'a [String]) -> Option<&'a [String]> {
        let (first, rest) = path.split_first()?;
        (first == self.name).then_some(rest)
    }
}
