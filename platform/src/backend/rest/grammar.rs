//! The grammar of each kind of key and value in a query string, as PostgREST has it.

use winnow::ascii::{Caseless, space0};
use winnow::combinator::{
    alt, cut_err, delimited, eof, fail, not, opt, peek, preceded, repeat, separated, terminated,
};
use winnow::error::{ContextError, ErrMode, StrContext};
use winnow::prelude::*;
use winnow::token::{any, none_of, one_of, rest, take_till, take_while};

use super::error::{Error, Result};
use super::syntax::{
    Aggregate, Comparison, Condition, Embed, Field, Group, Item, Order, Selection, Step, Test,
    Value,
};

/// Of embeddings, and of `and` and `or`.
const DEEPEST: usize = 12;

/// Each with its SQL, and whether it takes `(any)` and `(all)`.
const OPERATORS: [(&str, (&str, bool)); 19] = [
    ("eq", ("=", true)),
    ("neq", ("<>", false)),
    ("gt", (">", true)),
    ("gte", (">=", true)),
    ("lt", ("<", true)),
    ("lte", ("<=", true)),
    ("like", ("LIKE", true)),
    ("ilike", ("ILIKE", true)),
    ("match", ("~", true)),
    ("imatch", ("~*", true)),
    ("isdistinct", ("IS DISTINCT FROM", false)),
    ("cs", ("@>", false)),
    ("cd", ("<@", false)),
    ("ov", ("&&", false)),
    ("sl", ("<<", false)),
    ("sr", (">>", false)),
    ("nxr", ("&<", false)),
    ("nxl", ("&>", false)),
    ("adj", ("-|-", false)),
];
const SEARCHES: [(&str, &str); 4] = [
    ("fts", "to_tsquery"),
    ("plfts", "plainto_tsquery"),
    ("phfts", "phraseto_tsquery"),
    ("wfts", "websearch_to_tsquery"),
];
const STATES: [(&str, &str); 5] = [
    ("null", "NULL"),
    ("not_null", "NOT NULL"),
    ("true", "TRUE"),
    ("false", "FALSE"),
    ("unknown", "UNKNOWN"),
];
const AGGREGATES: [&str; 5] = ["count", "sum", "avg", "min", "max"];

pub trait Rule<'a, T>: Parser<&'a str, T, ErrMode<ContextError>> {}
impl<'a, T, P: Parser<&'a str, T, ErrMode<ContextError>>> Rule<'a, T> for P {}

/// Reads all of `text`. `what` names it in an error.
pub fn whole<'a, T>(what: &str, text: &'a str, mut rule: impl Rule<'a, T>) -> Result<T> {
    rule.parse(text).map_err(|error| {
        let mut labels = error.inner().context().filter_map(|context| match context {
            StrContext::Label(label) => Some(*label),
            _ => None,
        });
        Error::syntax(what, text, error.offset(), labels.next())
    })
}

fn expecting<'a, T>(label: &'static str, rule: impl Rule<'a, T>) -> impl Rule<'a, T> {
    rule.context(StrContext::Label(label))
}

/// The entry of `table` for the next word.
fn word_of<'a, T: Copy>(table: &'static [(&'static str, T)]) -> impl Rule<'a, T> {
    take_while(1.., ('a'..='z', 'A'..='Z', '_')).verify_map(move |word: &str| {
        let entry = table
            .iter()
            .find(|(name, _)| name.eq_ignore_ascii_case(word));
        entry.map(|(_, value)| *value)
    })
}

fn quoted(input: &mut &str) -> ModalResult<String> {
    let character = alt((preceded('\\', any), none_of('"')));
    delimited('"', repeat(0.., character), '"').parse_next(input)
}

fn name(input: &mut &str) -> ModalResult<String> {
    let letters = take_while(1.., |c: char| c.is_alphanumeric() || "_$ ".contains(c));
    let dash = terminated("-", not('>'));
    let plain = repeat::<_, _, (), _, _>(1.., alt((letters, dash))).take();
    let plain = plain.map(|name: &str| name.trim().to_owned());
    let either = alt((delimited(space0, quoted, space0), plain));
    expecting("a name", either.verify(|name: &str| !name.is_empty())).parse_next(input)
}

pub fn names(input: &mut &str) -> ModalResult<Vec<String>> {
    separated(1.., name, ',').parse_next(input)
}

fn field(input: &mut &str) -> ModalResult<Field> {
    let arrow = alt(("->>".value(true), "->".value(false)));
    let step =
        (arrow, cut_err(name.with_taken())).map(|(gives_text, (key, written)): (_, (_, &str))| {
            Step {
                key,
                index: written.parse().ok(),
                gives_text,
            }
        });
    let (column, steps) = (name, repeat(0.., step)).parse_next(input)?;
    Ok(Field { column, steps })
}

/// The key of a parameter: the embeddings that lead to it, then its own field.
pub fn key(input: &mut &str) -> ModalResult<(Vec<String>, Field)> {
    (repeat(0.., terminated(name, '.')), field).parse_next(input)
}

fn deeper(depth: usize, input: &mut &str) -> ModalResult<usize> {
    if depth >= DEEPEST {
        return cut_err(expecting("twelve levels at most", fail)).parse_next(input);
    }
    Ok(depth + 1)
}

pub fn items<'a>(depth: usize) -> impl Rule<'a, Vec<Item>> {
    let item = move |input: &mut &'a str| item(depth, input);
    let none = peek((space0, alt((")", eof)))).map(|_| Vec::new());
    alt((none, separated(1.., cut_err(item), ',')))
}

fn item(depth: usize, input: &mut &str) -> ModalResult<Item> {
    space0.parse_next(input)?;
    if opt(('*', space0)).parse_next(input)?.is_some() {
        return Ok(Item::All);
    }
    let is_spread = opt("...").parse_next(input)?.is_some();
    let alias = opt(terminated(name, (':', not(':')))).parse_next(input)?;
    let is_embed = opt(peek((not("count()"), name, one_of(['!', '('])))).parse_next(input)?;
    if !is_spread && is_embed.is_none() {
        return value(alias, input).map(Item::Value);
    }
    let target = name(input)?;
    let mut marks: Vec<String> = repeat(0..=2, preceded('!', name)).parse_next(input)?;
    let is_inner = marks.iter().any(|mark| mark == "inner");
    marks.retain(|mark| mark != "inner" && mark != "left");
    if marks.len() > 1 {
        return expecting("one hint at most", fail).parse_next(input);
    }
    let inside = items(deeper(depth, input)?);
    let items = delimited('(', inside, (expecting("`,` or `)`", ')'), space0)).parse_next(input)?;
    Ok(Item::Embed(Embed {
        alias,
        target,
        hint: marks.pop(),
        is_inner,
        is_spread,
        selection: Selection {
            items,
            ..Selection::default()
        },
    }))
}

fn cast(input: &mut &str) -> ModalResult<Option<String>> {
    opt(preceded("::", cut_err(name))).parse_next(input)
}

fn aggregate(input: &mut &str) -> ModalResult<Aggregate> {
    let function = terminated(name, "()");
    let known = function.verify_map(|name| AGGREGATES.into_iter().find(|known| *known == name));
    let function = expecting("count(), sum(), avg(), min() or max()", known);
    let (function, cast) = (function, cast).parse_next(input)?;
    Ok(Aggregate { function, cast })
}

fn value(alias: Option<String>, input: &mut &str) -> ModalResult<Value> {
    let counts_rows = input.starts_with("count()");
    let (field, cast, aggregate) = match counts_rows {
        true => (None, None, Some(aggregate(input)?)),
        false => {
            let summed = opt(preceded('.', cut_err(aggregate)));
            (field.map(Some), cast, summed).parse_next(input)?
        }
    };
    Ok(Value {
        alias,
        field,
        cast,
        aggregate,
    })
}

/// A value in a list, where `,` and `)` end it unless it is quoted.
fn member(input: &mut &str) -> ModalResult<String> {
    let enclosed = terminated(quoted, peek(one_of([',', ')'])));
    alt((enclosed, take_till(0.., [',', ')']).map(str::to_owned))).parse_next(input)
}

/// A value inside `and` or `or`, which may also be an array.
fn operand(input: &mut &str) -> ModalResult<String> {
    let array = ('{', take_till(0.., '}'), '}', peek(one_of([',', ')']))).take();
    alt((array.map(str::to_owned), member)).parse_next(input)
}

fn list(input: &mut &str) -> ModalResult<Vec<String>> {
    let empty = peek(')').map(|_| Vec::new());
    let members = alt((empty, separated(1.., member, ',')));
    expecting(
        "a list such as (1,2)",
        delimited(('(', space0), members, ')'),
    )
    .parse_next(input)
}

/// `not.eq.5`. `value` reads what follows the operator.
fn test(value: fn(&mut &str) -> ModalResult<String>, input: &mut &str) -> ModalResult<Test> {
    let quantifier = alt(("(any)".value("ANY"), "(all)".value("ALL")));
    let operator = (word_of(&OPERATORS), opt(quantifier))
        .verify(|((_, takes_one), quantifier)| *takes_one || quantifier.is_none());
    let with =
        (operator, '.', value).map(|(((operator, _), quantifier), _, value)| Comparison::With {
            operator,
            quantifier,
            value,
        });
    let language = opt(delimited('(', name, ')'));
    let search =
        (word_of(&SEARCHES), language, '.', value).map(|(function, language, _, words)| {
            Comparison::Search {
                function,
                language,
                words,
            }
        });
    let state = expecting("null, not_null, true, false or unknown", word_of(&STATES));
    let comparison = alt((
        preceded("in.", cut_err(list)).map(Comparison::In),
        preceded("is.", cut_err(state)).map(Comparison::Is),
        with,
        search,
    ));
    let comparison = expecting("an operator and a value, such as eq.5", comparison);
    let (negation, comparison) = (opt("not."), comparison).parse_next(input)?;
    Ok(Test {
        is_negated: negation.is_some(),
        comparison,
    })
}

/// The value of a parameter that filters.
pub fn filter(input: &mut &str) -> ModalResult<Test> {
    test(|input| rest.map(str::to_owned).parse_next(input), input)
}

pub fn joiner(input: &mut &str) -> ModalResult<&'static str> {
    alt(("and".value("AND"), "or".value("OR"))).parse_next(input)
}

/// What follows `and` or `or`.
pub fn members<'a>(depth: usize) -> impl Rule<'a, Vec<Condition>> {
    let member = move |input: &mut &'a str| condition(depth, input);
    let close = (space0, expecting("`,` or `)`", ')'));
    delimited(
        expecting("`(`", '('),
        separated(1.., cut_err(member), ','),
        close,
    )
}

fn condition(depth: usize, input: &mut &str) -> ModalResult<Condition> {
    space0.parse_next(input)?;
    let start = (opt("not."), terminated(joiner, peek('(')));
    let Some((negation, joiner)) = opt(start).parse_next(input)? else {
        let field = terminated(field, '.').parse_next(input)?;
        return Ok(Condition::Test(field, test(operand, input)?));
    };
    Ok(Condition::Group(Group {
        is_negated: negation.is_some(),
        joiner,
        members: members(deeper(depth, input)?).parse_next(input)?,
    }))
}

pub fn order(input: &mut &str) -> ModalResult<Vec<Order>> {
    let of_embed = (name.map(Some), delimited('(', field, ')'));
    let subject = alt((of_embed, field.map(|field| (None, field))));
    let direction = alt((
        Caseless(".asc").value("ASC"),
        Caseless(".desc").value("DESC"),
    ));
    let nulls = alt((
        ".nullsfirst".value("NULLS FIRST"),
        ".nullslast".value("NULLS LAST"),
    ));
    let term =
        (subject, opt(direction), opt(nulls)).map(|((embed, field), direction, nulls)| Order {
            embed,
            field,
            direction: direction.unwrap_or_default(),
            nulls: nulls.unwrap_or_default(),
        });
    separated(1.., term, ',').parse_next(input)
}
