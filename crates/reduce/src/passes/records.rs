//! Replaces classes by what is in them.

use super::super::edit::Edit;
use super::super::syntax::{Item, ItemKind, Syntax, Token, lex};

pub fn unwrapping(syntax: &Syntax) -> Vec<Edit> {
    let mut edits = Vec::new();
    for record in syntax.of_kind(ItemKind::Record).rev() {
        let (Some(name), Some(body)) = (syntax.name_of(record), record.body) else { continue };
        let removal = Edit::delete(record.span.clone());
        let fields: Vec<&Item> =
            syntax.children(record).filter(|member| member.kind == ItemKind::Variable).collect();

        // A wrapper becomes the type of a field.
        for field in fields.iter().filter(|field| field.span.start < field.names[0]) {
            let field_type = syntax.copy(field.span.start..field.names[0]);
            let accesses = fields
                .iter()
                .flat_map(|field| &field.names)
                .flat_map(|name| syntax.occurrences(syntax.text(*name)));
            let unwrapped = accesses.filter_map(|&at| match syntax.before(at) {
                "." => Some(Edit::delete(at - 1..at + 1)),
                "->" => Some(Edit::rewrite(at - 1..at + 1, "[0]")),
                _ => None,
            });
            edits.push(
                unwrapped
                    .collect::<Edit>()
                    .and(retyped(syntax, name, &field_type))
                    .and(removal.clone()),
            );
        }
        edits.push(retyped(syntax, name, &lex("int")).and(removal));

        // The members become free functions and globals.
        let members = syntax
            .children(record)
            .filter(|member| syntax.name_of(member) != Some(name))
            .flat_map(|member| &member.names);
        let uses = members.flat_map(|member| syntax.occurrences(syntax.text(*member)));
        let unqualified: Edit =
            uses.map(|at| Edit::delete(syntax.qualified(*at).start..*at)).collect();
        let is_no_free_item =
            |member: &&Item| member.names.is_empty() || syntax.name_of(member) == Some(name);
        let dropped: Edit = syntax
            .children(record)
            .filter(is_no_free_item)
            .map(|member| Edit::delete(member.span.clone()))
            .collect();
        let opened = Edit::keep(record.span.clone(), syntax.inside(body));
        edits.push(
            [opened, dropped, unqualified, retyped(syntax, name, &lex("int"))]
                .into_iter()
                .collect(),
        );
    }
    edits
}

fn retyped(syntax: &Syntax, name: &str, new_type: &[Token]) -> Edit {
    let end = |at: usize| if syntax.opens(at + 1, "<") { syntax.after(at + 1) } else { at + 1 };
    let uses = syntax.occurrences(name).iter().filter(|at| syntax.is_name(**at));
    uses.map(|&at| Edit::replace(syntax.qualified(at).start..end(at), new_type.to_vec())).collect()
}
