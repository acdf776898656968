//! The `.d.ts` for `r`.

use std::fmt::Write;

use indexmap::IndexMap;

use super::signature::Signature;
use crate::schema::{Names, Style, comment, property_name};
use crate::{Effect, Operation, Scope, View};

const PRELUDE: &str = "\
type Whole_<Body> = { status: number; headers: { [name: string]: string }; body: Body; content?: any[] };
type Options_ = { confirm?: boolean; query?: { [name: string]: any }; content_type?: string };
type Paging_<Args, Page, Item> = Options_ & {
  select?: string | string[] | object;
  items?: (page: Page) => Item[];
  next?: (page: Page, args: Args) => Args | undefined;
};
type Item_<Page> = 0 extends 1 & Page ? any
  : Page extends (infer Item)[] ? Item
  : { [Key in keyof Page]-?: NonNullable<Page[Key]> extends (infer Item)[] ? Item : never }[keyof Page];
";

const PAGINATE: &str = "  /** Yields the items of every page of a list operation. */
  paginate<Args extends any[], Page>(
    operation: (...args: Args) => Promise<Page>,
    ...args: Args
  ): AsyncGenerator<Item_<Page>>;
  /** The same, told where a page has its items and what the next page's arguments are. */
  paginate<Args, Page, Item = Item_<Page>>(
    operation: (args: Args, options?: any) => Promise<Page>,
    args: Args,
    paging: Paging_<Args, Page, Item>,
  ): AsyncGenerator<Item>;
";

#[derive(Default)]
struct Node<'a> {
    operation: Option<&'a Operation>,
    members: IndexMap<&'a str, Node<'a>>,
}

impl<'a> Node<'a> {
    fn insert(&mut self, path: &'a [String], operation: &'a Operation) {
        path.iter()
            .fold(self, |node, name| node.members.entry(name).or_default())
            .operation = Some(operation);
    }
}

pub fn declarations(view: &View<'_>) -> String {
    let mut root = Node::default();
    let mut scoped = Node::default();
    for operation in view
        .operations()
        .filter(|operation| operation.shape().is_ok())
    {
        let path = &operation.segments;
        if let Some(scope) = operation.scope {
            if path[0] == scope.name || path[0] == scope.namespace {
                scoped.insert(&path[1..], operation);
            }
            if path[0] == scope.name {
                continue;
            }
            scoped.insert(path, operation);
        }
        root.insert(path, operation);
    }
    let mut names = Names::default();
    let root = members(view, &root, &mut names, 1, false);
    let scoped = members(view, &scoped, &mut names, 2, true);
    let scope = view.gate.catalog.built_in.scope();
    let scope = scope.map(|Scope { name, argument, .. }| {
        format!(
            "  /** The {name}'s namespaces, with its id bound. */\n  \
             {name}({argument}?: string): {{\n{scoped}  }};\n"
        )
    });
    format!(
        "// Written by `runcell types`.\n/// <reference lib=\"es2022\" />\n\ndeclare const r: runcell.R;\n\n\
         declare namespace runcell {{\ninterface R {{\n{PAGINATE}{}{root}}}\n\n{PRELUDE}{}}}\n",
        scope.unwrap_or_default(),
        names.declare()
    )
}

fn members(
    view: &View<'_>,
    node: &Node<'_>,
    names: &mut Names,
    level: usize,
    bound: bool,
) -> String {
    let indent = "  ".repeat(level);
    let mut out = String::new();
    if let Some(signature) = node.operation.and_then(|one| Signature::of(view, one).ok()) {
        let Signature {
            operation,
            shape,
            effect,
            ..
        } = signature;
        let mut writer = signature.writer(names, Style::Full);
        let takes = signature.takes(&mut writer, level, bound);
        let returns = signature.returns(&mut writer, level);
        if operation.positional.is_none() {
            let confirm = if effect == Effect::Destructive {
                "confirm: true; "
            } else {
                ""
            };
            let arguments = writer.write(&shape.input, level);
            let mut overloads = vec![
                match operation.takes_select {
                    true => (
                        arguments.as_str(),
                        "select: string | string[] | object",
                        "any".to_owned(),
                    ),
                    false => (
                        arguments.as_str(),
                        "response: true",
                        format!("Whole_<{returns}>"),
                    ),
                },
                ("any", "validate: false", "any".to_owned()),
            ];
            if operation.route.is_some() {
                overloads.push((&arguments, "raw: true", "Uint8Array".to_owned()));
                overloads.push((&arguments, "", returns.clone()));
            }
            for (arguments, option, returns) in overloads {
                let options = format!("Options_ & {{ {confirm}{option} }}");
                let _ = writeln!(
                    out,
                    "{indent}(args: {arguments}, options: {options}): Promise<{returns}>;"
                );
            }
        }
        let _ = writeln!(out, "{indent}({takes}): Promise<{returns}>;");
    }
    for (name, member) in &node.members {
        let about = comment(
            member.operation.map(|operation| operation.summary.as_str()),
            level,
        );
        let inner = members(view, member, names, level + 1, bound);
        let _ = writeln!(
            out,
            "{about}{indent}{}: {{\n{inner}{indent}}};",
            property_name(name)
        );
    }
    out
}
