//! Makes a valid function of the lines that are left of one. A value whose definition is gone becomes
//! an argument, which the optimizer cannot fold as it would a constant.

use std::collections::{HashMap, HashSet};

use super::flow::Flow;
use super::line::{self, is_number};

const LINKAGES: [&str; 7] =
    ["private", "internal", "available_externally", "linkonce", "linkonce_odr", "weak", "weak_odr"];

/// For a `define`, the same with a name for each argument, and how many of the names are numbers.
pub fn with_named_arguments(head: &str) -> Option<(String, usize)> {
    let list = line::parameters(head).filter(|_| head.starts_with("define "))?;
    let mut numbers = 0;
    let named = |parameter: &str| {
        let name = name_of(parameter);
        let is_unnamed = name.is_none() && parameter != "...";
        numbers += usize::from(is_unnamed || name.is_some_and(is_number));
        if is_unnamed { format!("{parameter} %{}", numbers - 1) } else { parameter.into() }
    };
    let parameters = Vec::from_iter(line::split(&head[list.clone()], b',').into_iter().map(named));
    Some(([&head[..list.start], &parameters.join(", "), &head[list.end..]].concat(), numbers))
}

pub fn name_of(parameter: &str) -> Option<&str> {
    line::split(parameter, b' ').into_iter().skip(1).next_back().filter(|it| it.starts_with('%'))
}

pub fn render(head: &str, body: &[&str], types: &HashSet<&str>) -> String {
    let Some(list) = line::parameters(head) else {
        return [&[head], body, &["}"]].concat().join("\n");
    };
    let mut parameters = line::split(&head[list.clone()], b',');
    let (start, end) = (&head[..list.start], &head[list.end..]);
    if body.is_empty() {
        let words = start.split(' ').skip(1).filter(|word| !LINKAGES.contains(word));
        let nameless =
            parameters.iter().map(|it| it[..it.len() - name_of(it).map_or(0, str::len)].trim());
        let [start, list] = [Vec::from_iter(words).join(" "), Vec::from_iter(nameless).join(", ")];
        return format!("declare {start}{list})");
    }
    let exit = match line::first_type(start) {
        Some(returned) => format!("ret {returned} zeroinitializer"),
        None => "ret void".into(),
    };
    let mut flow = Flow::of(body, &exit);
    drop_misplaced_phis(&mut flow);
    let mut values = Values::of(&flow, &parameters, types);
    let mut lines = Vec::new();
    for (number, block) in flow.blocks.iter().enumerate() {
        lines.push(format!("{}:", block.name));
        let instructions = block.instructions.iter().copied().chain([&*block.terminator]);
        lines
            .extend(instructions.enumerate().map(|(at, text)| values.repaired(text, (number, at))));
    }
    let added = Vec::from_iter(values.added.iter().map(|(name, kind)| format!("{kind} {name}")));
    parameters.extend(added.iter().map(String::as_str));

    // Before LLVM 19, numbers may have no gaps.
    let defined = parameters.iter().filter_map(|it| name_of(it));
    let defined = defined.chain(lines.iter().filter_map(|it| line::result(it)));
    let numbers: HashMap<&str, usize> = defined.filter(|name| is_number(name)).zip(0..).collect();
    let renumbered =
        |text: &str| line::substituted(text, |at| Some(format!("%{}", numbers.get(&text[at])?)));
    let mut text = format!("{start}{}{end}\n", renumbered(&parameters.join(", ")));
    for (at, line) in lines.iter().map(|line| renumbered(line)).enumerate() {
        match line::label(&line) {
            Some(name) if at == 0 && is_number(name) => {}
            Some(_) => text.extend([&line[1..], "\n"]),
            None => text.extend(["  ", &line, "\n"]),
        }
    }
    text + "}"
}

/// A phi must come first in a block that has predecessors.
fn drop_misplaced_phis(flow: &mut Flow) {
    for block in &mut flow.blocks {
        let mut may_be_phi = !block.predecessors.is_empty();
        block.instructions.retain(|text| {
            let is_phi = line::opcode(text) == "phi";
            may_be_phi &= is_phi;
            may_be_phi || !is_phi
        });
    }
}

/// A block's number, and a position in the block.
type Place = (usize, usize);

struct Values<'a> {
    flow: &'a Flow<'a>,
    /// Arguments, labels and types, which can be used anywhere.
    everywhere: HashSet<&'a str>,
    definitions: HashMap<&'a str, Place>,
    /// The new arguments, with their types.
    added: Vec<(String, String)>,
}

impl<'a> Values<'a> {
    fn of(flow: &'a Flow, parameters: &[&'a str], types: &HashSet<&'a str>) -> Self {
        let mut everywhere = types.clone();
        everywhere.extend(parameters.iter().filter_map(|it| name_of(it)));
        everywhere.extend(flow.blocks.iter().map(|block| block.name.as_str()));
        let mut definitions = HashMap::new();
        for (number, block) in flow.blocks.iter().enumerate() {
            let results = block.instructions.iter().map(|text| line::result(text)).zip(0..);
            definitions.extend(results.filter_map(|(name, at)| Some((name?, (number, at)))));
        }
        Self { flow, everywhere, definitions, added: Vec::new() }
    }

    fn is_available(&self, name: &str, (block, at): Place) -> bool {
        let comes_before = |&(defining, position): &Place| match defining == block {
            true => position < at,
            false => self.flow.dominates(defining, block),
        };
        self.everywhere.contains(name) || self.definitions.get(name).is_some_and(comes_before)
    }

    fn repaired(&mut self, text: &str, place: Place) -> String {
        if line::opcode(text) == "phi" {
            return self.phi(text, place.0).unwrap_or(text.into());
        }
        line::substituted(text, |span| {
            let name = &text[span.clone()];
            if span.start == 0 || self.is_available(name, place) {
                return None;
            }
            let Some(kind) = line::type_of_operand(text, &span) else {
                return Some("poison".into());
            };
            let suffix = if self.definitions.contains_key(name) { ".in" } else { "" };
            let argument = format!("{name}{suffix}");
            if self.added.iter().all(|(known, _)| *known != argument) {
                self.added.push((argument.clone(), kind));
            }
            Some(argument)
        })
    }

    /// With one value for each edge into the block.
    fn phi(&self, text: &str, block: usize) -> Option<String> {
        let fields = line::split(text, b',');
        let first = line::split(fields.first()?, b' ').pop()?;
        let start = fields[0].strip_suffix(first)?;
        let incoming: HashMap<&str, &str> = [first]
            .iter()
            .chain(&fields[1..])
            .filter_map(|it| it.strip_prefix('[')?.strip_suffix(']')?.rsplit_once(','))
            .map(|(value, label)| (label.trim(), value.trim()))
            .collect();
        let from = |predecessor: &usize| {
            let label = &self.flow.blocks[*predecessor].name;
            let is_usable = |value: &&str| {
                !value.starts_with('%') || self.is_available(value, (*predecessor, usize::MAX))
            };
            let value = incoming.get(label.as_str()).copied().filter(is_usable);
            format!("[ {}, {label} ]", value.unwrap_or("zeroinitializer"))
        };
        let edges = Vec::from_iter(self.flow.blocks[block].predecessors.iter().map(from));
        Some(format!("{start}{}", edges.join(", ")))
    }
}
