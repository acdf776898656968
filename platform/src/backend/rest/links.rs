//! Finds the foreign keys that an embedding means.

use super::catalog::{End, ForeignKey, Reach, Table};
use super::error::{Error, Result};
use super::syntax::Embed;

/// A way from one table's rows to another's.
pub struct Link<'a> {
    pub target: &'a Table,
    pub first: Hop<'a>,
    /// From a table that only joins the two.
    pub second: Option<Hop<'a>>,
}

/// A foreign key, in either direction.
#[derive(Clone, Copy)]
pub struct Hop<'a> {
    key: &'a ForeignKey,
    is_forward: bool,
    pub near: &'a End,
    pub far: &'a End,
}

fn hops<'a>(reach: Reach<'a>, table: &'a str) -> impl Iterator<Item = (Hop<'a>, &'a Table)> {
    let both_ways = |key: &'a ForeignKey| {
        [(true, &key.from, &key.to), (false, &key.to, &key.from)].map(|(is_forward, near, far)| {
            Hop {
                key,
                is_forward,
                near,
                far,
            }
        })
    };
    let all = reach.catalog.keys.iter().flat_map(both_ways);
    all.filter(move |hop| hop.near.table == table)
        .filter_map(move |hop| Some((hop, reach.find(&hop.far.table)?)))
}

/// A table joins two others if its primary key holds the columns that refer to them.
fn through_junctions<'a>(reach: Reach<'a>, table: &'a str) -> Vec<Link<'a>> {
    let mut links = Vec::new();
    for (first, junction) in hops(reach, table).filter(|(hop, _)| !hop.is_forward) {
        let is_in_key = |end: &End| {
            end.columns
                .iter()
                .all(|name| junction.primary_key.contains(name))
        };
        for (second, target) in hops(reach, &junction.name).filter(|(hop, _)| hop.is_forward) {
            if second.key.name != first.key.name && is_in_key(first.far) && is_in_key(second.near) {
                let second = Some(second);
                links.push(Link {
                    target,
                    first,
                    second,
                });
            }
        }
    }
    links
}

impl<'a> Link<'a> {
    pub fn find(reach: Reach<'a>, from: &'a Table, embed: &Embed) -> Result<Self> {
        let direct = hops(reach, &from.name).map(|(first, target)| Self {
            target,
            first,
            second: None,
        });
        let all = direct.chain(through_junctions(reach, &from.name));
        let mut fitting = Vec::from_iter(all.filter(|link| link.fits(embed)));
        let between = format!("'{}' and '{}'", from.name, embed.target);
        if fitting.len() > 1 {
            let hinted = |link: &Self| format!("'{}!{}'", link.target.name, link.hint());
            let choices = Vec::from_iter(fitting.iter().map(hinted)).join(", ");
            let message = format!("More than one relationship was found for {between}");
            return Err(
                Error::new(300, "PGRST201", message).hint(format!("Write one of {choices}."))
            );
        }
        fitting.pop().ok_or_else(|| {
            Error::new(
                400,
                "PGRST200",
                format!("Could not find a relationship between {between}"),
            )
            .hint("Both must be exposed, and a foreign key must join them.")
        })
    }

    pub fn gives_one(&self) -> bool {
        self.second.is_none() && (self.first.is_forward || self.first.key.is_unique)
    }

    fn hint(&self) -> &str {
        self.second
            .map_or(&self.first.key.name, |second| &second.near.table)
    }

    fn fits(&self, embed: &Embed) -> bool {
        let Hop {
            key,
            is_forward,
            near,
            far,
        } = self.first;
        let is_hinted = |hint: &String| {
            let is_column = |end: &End| self.second.is_none() && end.columns == [hint.as_str()];
            hint == self.hint() || is_column(near) || is_column(far)
        };
        if !embed.hint.iter().all(is_hinted) {
            return false;
        }
        if embed.target == self.target.name {
            // A table's own name means the rows that refer to a row, and its column means the parent.
            return !(is_forward && near.table == far.table);
        }
        let names_the_key = key.name == embed.target || near.columns == [embed.target.as_str()];
        let is_plain =
            !key.is_of_view || key.from.table == near.table && !self.target.primary_key.is_empty();
        is_forward && names_the_key && is_plain
    }
}
