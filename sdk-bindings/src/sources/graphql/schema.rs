//! What runcell needs of a schema, from SDL or from the result of an introspection.

use std::collections::HashMap;

use apollo_compiler::schema::ExtendedType;
use apollo_compiler::{Node, ast};
use serde::Deserialize;

use super::document::first_error;

pub struct Schema {
    pub query: Option<String>,
    pub mutation: Option<String>,
    types: HashMap<String, Type>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Deserialize)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
pub enum Kind {
    #[default]
    Scalar,
    Enum,
    Object,
    Interface,
    Union,
    InputObject,
    List,
    NonNull,
}

#[derive(Default)]
pub struct Type {
    pub kind: Kind,
    pub fields: Vec<Field>,
    /// An enum's values, or a union's types.
    pub members: Vec<String>,
}

/// A field, an argument or a field of an input.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Field {
    #[serde(deserialize_with = "name")]
    pub name: String,
    pub description: Option<String>,
    #[serde(default)]
    pub args: Vec<Field>,
    #[serde(rename = "type", deserialize_with = "reference")]
    pub ty: ast::Type,
    #[serde(default)]
    pub is_deprecated: bool,
    pub default_value: Option<String>,
}

impl Field {
    /// Of an argument, or a field of an input.
    pub fn is_required(&self) -> bool {
        self.ty.is_non_null() && self.default_value.is_none()
    }
}

impl Type {
    pub fn field(&self, name: &str) -> Option<&Field> {
        self.fields.iter().find(|field| field.name == name)
    }

    pub fn is_leaf(&self) -> bool {
        matches!(self.kind, Kind::Scalar | Kind::Enum)
    }
}

impl Schema {
    /// The error is a cause.
    pub fn read(text: &str) -> Result<Self, String> {
        let schema = match text.trim_start().starts_with('{') {
            true => Self::of_introspection(text)
                .map_err(|error| format!("it is no result of an introspection: {error}"))?,
            false => Self::of_sdl(text)?,
        };
        match schema.query {
            Some(_) => Ok(schema),
            None => Err("it has no Query type".to_owned()),
        }
    }

    /// A type that the schema lacks is taken for a scalar.
    pub fn get(&self, name: &str) -> &Type {
        static SCALAR: Type = Type {
            kind: Kind::Scalar,
            fields: Vec::new(),
            members: Vec::new(),
        };
        self.types.get(name).unwrap_or(&SCALAR)
    }

    pub fn type_of(&self, field: &Field) -> &Type {
        self.get(field.ty.inner_named_type())
    }

    fn of_introspection(json: &str) -> serde_json::Result<Self> {
        let answer: Answer = serde_json::from_str(json)?;
        let found = answer.schema.or_else(|| answer.data?.schema);
        let found = found.ok_or_else(|| serde::de::Error::missing_field("__schema"))?;
        let entry = |listed: ListedType| {
            let members = listed
                .enum_values
                .or(listed.possible_types)
                .unwrap_or_default();
            let fields = listed.fields.or(listed.input_fields).unwrap_or_default();
            let members = members.into_iter().map(|member| member.name).collect();
            (
                listed.name,
                Type {
                    kind: listed.kind,
                    fields,
                    members,
                },
            )
        };
        Ok(Self {
            query: found.query_type.map(|root| root.name),
            mutation: found.mutation_type.map(|root| root.name),
            types: found.types.into_iter().map(entry).collect(),
        })
    }

    /// Only its syntax must be right. Published schemas often use directives that they do not
    /// declare, or declare a field twice.
    fn of_sdl(sdl: &str) -> Result<Self, String> {
        let document =
            ast::Document::parse(sdl, "schema").map_err(|invalid| first_error(&invalid.errors))?;
        let schema = document
            .to_schema()
            .unwrap_or_else(|invalid| invalid.partial);
        let root = |kind| schema.root_operation(kind).map(ToString::to_string);
        let types = schema
            .types
            .iter()
            .map(|(name, declared)| (name.to_string(), declared.into()));
        Ok(Self {
            query: root(ast::OperationType::Query),
            mutation: root(ast::OperationType::Mutation),
            types: types.collect(),
        })
    }
}

impl From<&ExtendedType> for Type {
    fn from(declared: &ExtendedType) -> Self {
        let with_fields = |kind, fields| Self {
            kind,
            fields,
            members: Vec::new(),
        };
        let with_members = |kind, members| Self {
            kind,
            fields: Vec::new(),
            members,
        };
        match declared {
            ExtendedType::Scalar(_) => Self::default(),
            ExtendedType::Object(own) => with_fields(
                Kind::Object,
                own.fields.values().map(|field| output(field)).collect(),
            ),
            ExtendedType::Interface(own) => with_fields(
                Kind::Interface,
                own.fields.values().map(|field| output(field)).collect(),
            ),
            ExtendedType::InputObject(own) => with_fields(
                Kind::InputObject,
                own.fields.values().map(|field| input(field)).collect(),
            ),
            ExtendedType::Enum(own) => with_members(
                Kind::Enum,
                own.values.keys().map(ToString::to_string).collect(),
            ),
            ExtendedType::Union(own) => with_members(
                Kind::Union,
                own.members
                    .iter()
                    .map(|member| member.to_string())
                    .collect(),
            ),
        }
    }
}

fn output(field: &Node<ast::FieldDefinition>) -> Field {
    Field {
        name: field.name.to_string(),
        description: field.description.as_deref().map(str::to_owned),
        args: field.arguments.iter().map(input).collect(),
        ty: field.ty.clone(),
        is_deprecated: field.directives.has("deprecated"),
        default_value: None,
    }
}

fn input(field: &Node<ast::InputValueDefinition>) -> Field {
    Field {
        name: field.name.to_string(),
        description: field.description.as_deref().map(str::to_owned),
        args: Vec::new(),
        ty: ast::Type::clone(&field.ty),
        is_deprecated: field.directives.has("deprecated"),
        default_value: field.default_value.as_ref().map(ToString::to_string),
    }
}

/// The result of an introspection, with or without its `data`.
#[derive(Deserialize)]
struct Answer {
    data: Option<Box<Answer>>,
    #[serde(rename = "__schema")]
    schema: Option<Introspected>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Introspected {
    query_type: Option<Named>,
    mutation_type: Option<Named>,
    types: Vec<ListedType>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct ListedType {
    kind: Kind,
    name: String,
    fields: Option<Vec<Field>>,
    input_fields: Option<Vec<Field>>,
    enum_values: Option<Vec<Named>>,
    possible_types: Option<Vec<Named>>,
}

#[derive(Deserialize)]
struct Named {
    name: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Reference {
    kind: Kind,
    name: Option<apollo_compiler::Name>,
    of_type: Option<Box<Reference>>,
}

impl Reference {
    fn into_type(self) -> Option<ast::Type> {
        Some(match self.kind {
            Kind::List => self.of_type?.into_type()?.list(),
            Kind::NonNull => self.of_type?.into_type()?.non_null(),
            _ => ast::Type::Named(self.name?),
        })
    }
}

fn reference<'de, D: serde::Deserializer<'de>>(json: D) -> Result<ast::Type, D::Error> {
    let ty = Reference::deserialize(json)?.into_type();
    ty.ok_or_else(|| serde::de::Error::custom("a type has no name, or is nested too deep"))
}

/// It goes into documents, so it must be no more than a name.
fn name<'de, D: serde::Deserializer<'de>>(json: D) -> Result<String, D::Error> {
    Ok(apollo_compiler::Name::deserialize(json)?.to_string())
}
