//! Replaces an expression by a part of itself, or by something simpler.

use super::super::edit::{Edit, halving};
use super::super::syntax::{ItemKind, Span, Syntax, TokenKind, is_builtin_type, is_keyword};

/// From the loosest binding to the tightest. A `>>` is two `>`.
const OPERATORS: [&[&str]; 9] = [
    &["=", "+=", "-=", "*=", "/=", "%=", "&=", "|=", "^=", "<<="],
    &["?", ":"],
    &["||"],
    &["&&"],
    &["|", "^", "&"],
    &["==", "!="],
    &["<", ">", "<=", ">=", "<<"],
    &["+", "-"],
    &["*", "/", "%"],
];
const DEEPEST: usize = 200;

struct Expression {
    span: Span,
    /// Those of its loosest operator; none if it has no binary operator.
    operands: Vec<Span>,
}

/// Every expression, the later statements' first, and each before its parts.
fn expressions(syntax: &Syntax) -> Vec<Expression> {
    let mut found = Vec::new();
    for item in syntax.items.iter().rev() {
        let start = item.span.start;
        let end = item.span.end - 1;
        let root = match item.kind {
            ItemKind::Other if item.is_local => {
                start + usize::from(syntax.text(start) == "return")..end
            }
            ItemKind::Variable if item.names.len() == 1 && item.equals.is_some() => {
                item.equals.unwrap_or(end) + 1..end
            }
            ItemKind::Variable | ItemKind::Control | ItemKind::Function => {
                let head_end =
                    item.children.first().map_or(end, |child| syntax.items[*child].span.start);
                let first =
                    item.parameters.map_or(item.names.first().copied().unwrap_or(start), |open| {
                        syntax.after(open)
                    });
                within_brackets(syntax, first..head_end, 0, &mut found);
                continue;
            }
            _ => continue,
        };
        collect(syntax, root, 0, &mut found);
    }
    found
}

fn collect(syntax: &Syntax, span: Span, depth: usize, found: &mut Vec<Expression>) {
    if span.is_empty() || depth > DEEPEST {
        return;
    }
    let is_binary = |at: usize| {
        let previous = &syntax.tokens[at - 1];
        let ends_operand = previous.kind != TokenKind::Punctuator
            || syntax.partner(at - 1) < at - 1
            || ["++", "--"].contains(&&*previous.text);
        ends_operand && syntax.partner(at) == at && !is_builtin_type(&previous.text)
    };
    let is_shift_half = |at: usize| syntax.text(at) == ">" && syntax.before(at) == ">";
    let candidates: Vec<usize> = syntax
        .atoms(span.clone())
        .filter(|at| *at > span.start && at + 1 < span.end && is_binary(*at))
        .collect();
    let of_level = |level: &&[&str]| {
        candidates
            .iter()
            .copied()
            .filter(|at| level.contains(&syntax.text(*at)))
            .collect::<Vec<_>>()
    };
    let operators =
        OPERATORS.iter().map(of_level).find(|operators| !operators.is_empty()).unwrap_or_default();

    let starts = [span.start]
        .into_iter()
        .chain(operators.iter().map(|at| at + 1 + usize::from(is_shift_half(at + 1))));
    let ends = operators.iter().copied().chain([span.end]);
    let operands: Vec<Span> =
        starts.zip(ends).map(|(start, end)| start..end).filter(|_| !operators.is_empty()).collect();
    found.push(Expression { span: span.clone(), operands: operands.clone() });
    if operands.is_empty() {
        within_brackets(syntax, span, depth + 1, found);
    }
    operands.into_iter().for_each(|operand| collect(syntax, operand, depth + 1, found));
}

fn within_brackets(syntax: &Syntax, span: Span, depth: usize, found: &mut Vec<Expression>) {
    let is_lambda = syntax.text(span.start) == "[" && syntax.before(span.end) == "}";
    let holds_expressions = |open: &usize| {
        let is_block =
            syntax.text(*open) == "{" && syntax.find(syntax.inside(*open), ";").is_some();
        syntax.partner(*open) > *open
            && !is_block
            && !is_lambda
            && syntax.before(*open) != "__attribute__"
    };
    for open in syntax.atoms(span).filter(holds_expressions) {
        for part in syntax
            .split(syntax.inside(open), &[",", ";"])
            .into_iter()
            .filter(|part| !is_builtin_type(syntax.before(part.end)))
        {
            let is_declaration = syntax.before(open) == "for" && part.start == open + 1;
            let start = syntax
                .find(part.clone(), "=")
                .filter(|_| is_declaration)
                .map_or(part.start, |equals| equals + 1);
            collect(syntax, start..part.end, depth, found);
        }
    }
}

pub fn operands(syntax: &Syntax) -> Vec<Edit> {
    let mut edits = Vec::new();
    for Expression { span, operands } in expressions(syntax) {
        let is_statement =
            syntax.text(span.end) == ";" && [";", "{", "}"].contains(&syntax.before(span.start));
        if span.len() > 1 && !is_statement && syntax.text(span.end) != "=" {
            edits.push(Edit::rewrite(span.clone(), "0"));
        }
        if operands.len() > 3 {
            edits.extend(halving(
                &operands
                    .windows(2)
                    .map(|pair| Edit::delete(pair[0].end..pair[1].end))
                    .collect::<Vec<_>>(),
            ));
            edits.push(Edit::delete(span.start..operands[1].start));
        } else if operands.is_empty() {
            edits.extend(
                inner_parts(syntax, span.clone())
                    .into_iter()
                    .map(|part| Edit::keep(span.clone(), part)),
            );
        } else {
            edits.extend(
                operands.iter().rev().map(|operand| Edit::keep(span.clone(), operand.clone())),
            );
            edits.extend(
                operands.get(2).map(|last| Edit::keep(span.clone(), span.start..last.start - 1)),
            );
            edits.extend(operands.get(2).map(|_| Edit::delete(span.start..operands[1].start)));
        }
    }
    edits
}

/// What is left of a unary or postfix expression without its outermost layer: an argument, the
/// thing that is indexed or whose member is taken, or the operand of a cast.
fn inner_parts(syntax: &Syntax, span: Span) -> Vec<Span> {
    let atoms: Vec<usize> = syntax.atoms(span.clone()).collect();
    let mut parts = Vec::new();
    for &open in
        atoms.iter().rev().filter(|at| syntax.partner(**at) > **at && syntax.text(**at) != "<")
    {
        let is_value = |part: &Span| {
            !part.is_empty()
                && !is_keyword(syntax.before(part.end))
                && syntax.find(part.clone(), ";").is_none()
        };
        parts.extend(
            syntax
                .list(open)
                .into_iter()
                .filter(is_value)
                .filter(|part| part.len() > 1 || atoms.len() < 3 || syntax.is_name(part.start)),
        );
    }
    match atoms[..] {
        [_, .., dot, _] if [".", "->"].contains(&syntax.text(dot)) => parts.push(span.start..dot),
        [_, .., last] if ["[", "++", "--"].contains(&syntax.text(last)) => {
            parts.push(span.start..last)
        }
        _ => {}
    }
    if atoms.len() > 1
        && syntax.tokens[span.start].kind == TokenKind::Punctuator
        && syntax.text(span.start) != "["
    {
        parts.push(atoms[1]..span.end);
    }
    parts
}

/// Where a constant would be folded away, use a variable in scope, or 1 instead of 0.
pub fn leaves(syntax: &Syntax) -> Vec<Edit> {
    let mut edits = Vec::new();
    for Expression { span, .. } in expressions(syntax) {
        let constants: &[&str] = match syntax.tokens[span.start].kind {
            TokenKind::Literal if span.len() == 1 => &["\"\""],
            _ if syntax.text(span.end) == "=" => &[],
            _ if span.len() == 1 => &["0", "1"],
            _ => &["1"],
        };
        edits.extend(constants.iter().map(|constant| Edit::rewrite(span.clone(), constant)));
        let variables =
            visible_variables(syntax, span.start).into_iter().filter(|_| span.len() > 1);
        edits.extend(variables.map(|at| Edit::replace(span.clone(), syntax.copy(at..at + 1))));
    }
    edits
}

fn visible_variables(syntax: &Syntax, at: usize) -> Vec<usize> {
    const MOST: usize = 2;
    let mut names = Vec::new();
    for item in std::iter::successors(syntax.item_at(at), |item| syntax.parent(item)) {
        let locals = syntax.children(item).filter(|child| {
            child.is_local && child.kind == ItemKind::Variable && child.span.end <= at
        });
        names.extend(locals.flat_map(|local| &local.names));
        let parameters = item.parameters.map(|open| syntax.list(open)).unwrap_or_default();
        names.extend(
            parameters.into_iter().filter_map(|parameter| syntax.parameter_name(parameter)),
        );
    }
    names.truncate(MOST);
    names
}
