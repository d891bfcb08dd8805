//! Versions go up, one minor at a time.

use crate::{Error, Result};

/// Refuses to take `node` from one version of `product` to another that it cannot reach.
/// Suffixes such as `+k3s1` are not compared.
pub(crate) fn check(product: &str, node: &str, running: &str, wanted: &str) -> Result<()> {
    let (Some(from), Some(to)) = (numbers(running), numbers(wanted)) else {
        return Ok(());
    };
    if to < from {
        return Err(Error::refused(
            format!("{node} runs {product} {running}, and {wanted} would be a downgrade"),
            format!("set the version to {running} or later"),
        ));
    }
    let ([major, minor, _], [wanted_major, wanted_minor, _]) = (from, to);
    if wanted_major != major || wanted_minor - minor > 1 {
        return Err(Error::refused(
            format!("{node} runs {product} {running}, and {wanted} would skip a minor version"),
            format!("apply a v{major}.{} release first", u64::from(minor) + 1),
        ));
    }
    Ok(())
}

fn numbers(version: &str) -> Option<[u32; 3]> {
    let mut parts = version
        .trim_start_matches('v')
        .split(['.', '+', '-'])
        .map(|part| part.parse().ok());
    Some([parts.next()??, parts.next()??, parts.next()??])
}

#[cfg(test)]
mod tests {
    use super::*;

    fn refusal(wanted: &str) -> Option<String> {
        check("Kubernetes", "a", "v1.33.9+k3s1", wanted)
            .err()
            .map(|error| error.to_string())
    }

    #[test]
    fn patches_and_the_next_minor_are_allowed() {
        assert_eq!(
            [refusal("v1.33.9"), refusal("v1.33.10"), refusal("1.34.0")],
            [None, None, None]
        );
    }

    #[test]
    fn downgrades_and_skips_are_refused() {
        assert!(refusal("v1.33.8").unwrap().contains("downgrade"));
        assert!(
            refusal("v1.35.0")
                .unwrap()
                .contains("apply a v1.34 release first")
        );
        assert!(refusal("v2.0.0").unwrap().contains("skip"));
    }
}
