//! Many names or addresses in few words, with none left out.

use std::collections::HashMap;
use std::hash::Hash;
use std::net::IpAddr;

use crate::output::joined;

/// Up to so many like things are spelled out.
pub(crate) const FEW: usize = 3;

/// The items that share a key, in the order in which the keys first occur.
pub(crate) fn grouped<T, K: Eq + Hash>(
    items: impl IntoIterator<Item = T>,
    key: impl Fn(&T) -> K,
) -> Vec<Vec<T>> {
    let (mut places, mut groups) = (HashMap::new(), Vec::<Vec<T>>::new());
    for item in items {
        let place = *places.entry(key(&item)).or_insert(groups.len());
        match groups.get_mut(place) {
            Some(group) => group.push(item),
            None => groups.push(vec![item]),
        }
    }
    groups
}

/// The first and the last of each run of consecutive numbers.
fn runs<T: Copy>(items: impl IntoIterator<Item = T>, number: impl Fn(T) -> u128) -> Vec<(T, T)> {
    let mut items = Vec::from_iter(items);
    items.sort_by_key(|it| number(*it));
    let runs = items.chunk_by(|one, next| number(*next) - number(*one) <= 1);
    runs.filter_map(|run| Some((*run.first()?, *run.last()?)))
        .collect()
}

/// What stands before a name's last number, that number, and what follows it.
fn parts(name: &str) -> (&str, &str, &str) {
    let is_digit = |it: char| it.is_ascii_digit();
    let (head, tail) = name.split_at(name.trim_end_matches(|it| !is_digit(it)).len());
    let (head, number) = head.split_at(head.trim_end_matches(is_digit).len());
    (head, number, tail)
}

/// `web-[01-04,07]` for more than a few names that differ only in a number.
pub(crate) fn names<'a>(names: impl IntoIterator<Item = &'a str>) -> String {
    let groups = grouped(names.into_iter().map(parts), |(head, number, tail)| {
        (
            *head,
            *tail,
            head.ends_with('-') && number.parse::<u32>().is_ok(),
        )
    });
    joined(groups.iter().map(|group| {
        match group.first() {
            Some((head, number, tail))
                if group.len() > FEW && head.ends_with('-') && number.parse::<u32>().is_ok() =>
            {
                let runs = runs(group.iter().map(|it| it.1), |it| {
                    it.parse().unwrap_or_default()
                });
                let runs = runs.iter().map(|(first, last)| match first == last {
                    true => (*first).to_owned(),
                    false => format!("{first}-{last}"),
                });
                format!("{head}[{}]{tail}", Vec::from_iter(runs).join(","))
            }
            _ => joined(
                group
                    .iter()
                    .map(|(head, number, tail)| format!("{head}{number}{tail}")),
            ),
        }
    }))
}

/// `10.0.1.1-10.0.1.200` for more than a few addresses in a row.
pub(crate) fn addresses(addresses: &[IpAddr]) -> String {
    if addresses.len() <= FEW {
        return joined(addresses);
    }
    let runs = runs(addresses, |it| match it {
        IpAddr::V4(it) => it.to_bits().into(),
        IpAddr::V6(it) => it.to_bits(),
    });
    joined(runs.iter().map(|(first, last)| match first == last {
        true => first.to_string(),
        false => format!("{first}-{last}"),
    }))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_range_leaves_out_nothing_and_adds_nothing() {
        let web = [
            "web-99", "web-01", "db-1", "web-02", "web-100", "web-04", "é", "db-2",
        ];
        assert_eq!(names(web), "web-[01-02,04,99-100], db-1, db-2, é");
        assert_eq!(
            names(["a-1-data", "a-2-data", "a-3-data", "a-4-data"]),
            "a-[1-4]-data"
        );
        let hosts = [1, 2, 3, 5].map(|last| IpAddr::from([10, 0, 0, last]));
        assert_eq!(addresses(&hosts), "10.0.0.1-10.0.0.3, 10.0.0.5");
    }
}
