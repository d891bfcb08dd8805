//! Programs that read and write streams.

use crate::machines::linux::{Arguments, Exit, Failure, Process};
use crate::machines::text::sha256;

fn inputs<'a>(paths: &[&'a str]) -> Vec<&'a str> {
    if paths.is_empty() {
        vec!["-"]
    } else {
        paths.to_vec()
    }
}

fn read_lines(process: &mut Process<'_>, paths: &[&str]) -> Exit<Vec<String>> {
    let texts: Vec<String> = inputs(paths)
        .iter()
        .map(|path| process.read_text(path))
        .collect::<Exit<_>>()?;
    Ok(texts
        .iter()
        .flat_map(|text| text.lines())
        .map(str::to_owned)
        .collect())
}

pub(super) fn cat(process: &mut Process<'_>, words: &[String]) -> Exit {
    for path in inputs(&Arguments::parse(words, &[]).operands) {
        let bytes = process.read(path)?;
        process.stdout.extend(bytes);
    }
    Ok(())
}

pub(super) fn tee(process: &mut Process<'_>, words: &[String]) -> Exit {
    let (arguments, bytes) = (Arguments::parse(words, &[]), process.read("-")?);
    for path in &arguments.operands {
        let before = if arguments.has(&["a"]) {
            process.read(path).unwrap_or_default()
        } else {
            Vec::new()
        };
        process.write(path, &[before.as_slice(), &bytes].concat())?;
    }
    process.stdout.extend(bytes);
    Ok(())
}

pub(super) fn echo(process: &mut Process<'_>, words: &[String]) -> Exit {
    process.print_line(words.join(" "));
    Ok(())
}

/// Knows `%s` and `\n`, and repeats the format while arguments remain.
pub(super) fn printf(process: &mut Process<'_>, words: &[String]) -> Exit {
    let (format, values) = words.split_first().ok_or("missing operand")?;
    let format = format.replace("\\n", "\n");
    let mut values = values.iter().peekable();
    loop {
        for (index, piece) in format.split("%s").enumerate() {
            let value = if index > 0 { values.next() } else { None };
            process.stdout.extend(
                value
                    .map_or("", String::as_str)
                    .bytes()
                    .chain(piece.bytes()),
            );
        }
        if values.peek().is_none() || !format.contains("%s") {
            return Ok(());
        }
    }
}

/// Knows fixed text, which may be anchored with `^` and `$`.
pub(super) fn grep(process: &mut Process<'_>, words: &[String]) -> Exit {
    let arguments = Arguments::parse(words, &[]);
    let (pattern, paths) = arguments.operands.split_first().ok_or("missing pattern")?;
    let text = pattern.trim_start_matches('^').trim_end_matches('$');
    let whole = arguments.has(&["x"]);
    let matches = |line: &String| match (
        whole || pattern.starts_with('^'),
        whole || pattern.ends_with('$'),
    ) {
        (true, true) => line == text,
        (true, false) => line.starts_with(text),
        (false, true) => line.ends_with(text),
        (false, false) => line.contains(text),
    };
    let mut lines = Vec::new();
    for path in inputs(paths) {
        let own = match read_lines(process, &[path]) {
            Err(_) if arguments.has(&["s"]) => continue,
            own => own?,
        };
        let own = own
            .into_iter()
            .filter(|line| matches(line) != arguments.has(&["v"]));
        lines.extend(own.map(|line| {
            if arguments.has(&["H"]) {
                format!("{path}:{line}")
            } else {
                line
            }
        }));
    }
    if !arguments.has(&["q"]) {
        lines.iter().for_each(|line| process.print_line(line));
    }
    if lines.is_empty() {
        Err(Failure::silent(1))
    } else {
        Ok(())
    }
}

pub(super) fn head(process: &mut Process<'_>, words: &[String]) -> Exit {
    let arguments = Arguments::parse(words, &["n"]);
    let count = arguments
        .value(&["n"])
        .and_then(|count| count.parse().ok())
        .unwrap_or(10);
    read_lines(process, &arguments.operands)?
        .iter()
        .take(count)
        .for_each(|line| process.print_line(line));
    Ok(())
}

pub(super) fn cut(process: &mut Process<'_>, words: &[String]) -> Exit {
    let arguments = Arguments::parse(words, &["d", "f"]);
    let index = arguments
        .value(&["f"])
        .and_then(field_index)
        .ok_or_else(|| Failure::unsupported(words))?;
    let delimiter = arguments.value(&["d"]).unwrap_or("\t");
    for line in read_lines(process, &arguments.operands)? {
        let field = if line.contains(delimiter) {
            line.split(delimiter).nth(index)
        } else {
            Some(line.as_str())
        };
        process.print_line(field.unwrap_or_default());
    }
    Ok(())
}

/// Knows one program: `{print $N}`.
pub(super) fn awk(process: &mut Process<'_>, words: &[String]) -> Exit {
    let program: String = words.concat().split_whitespace().collect();
    let index = program
        .strip_prefix("{print$")
        .and_then(|rest| field_index(rest.strip_suffix('}')?));
    let index = index.ok_or_else(|| Failure::unsupported(words))?;
    for line in read_lines(process, &[])? {
        process.print_line(line.split_whitespace().nth(index).unwrap_or_default());
    }
    Ok(())
}

/// Knows one command, `s|TEXT|OTHER|`, with fixed text.
pub(super) fn sed(process: &mut Process<'_>, words: &[String]) -> Exit {
    let arguments = Arguments::parse(words, &[]);
    let [script, path] = arguments.operands[..] else {
        return Err(Failure::unsupported(words));
    };
    let ["s", text, other, ""] = Vec::from_iter(script.split('|'))[..] else {
        return Err(Failure::unsupported(words));
    };
    let edited = String::from_iter(
        process
            .read_text(path)?
            .split_inclusive('\n')
            .map(|line| line.replacen(text, other, 1)),
    );
    if arguments.has(&["i"]) {
        return process.write(path, edited.as_bytes());
    }
    process.stdout.extend(edited.bytes());
    Ok(())
}

fn field_index(number: &str) -> Option<usize> {
    number.parse::<usize>().ok()?.checked_sub(1)
}

pub(super) fn sha256sum(process: &mut Process<'_>, words: &[String]) -> Exit {
    let arguments = Arguments::parse(words, &[]);
    if arguments.has(&["c", "check"]) {
        return check_sums(process, &arguments);
    }
    let mut exit = Ok(());
    for path in inputs(&arguments.operands) {
        match process.read(path) {
            Ok(bytes) => process.print_line(format!("{}  {path}", sha256(bytes))),
            Err(failure) => exit = Err(failure),
        }
    }
    exit
}

fn check_sums(process: &mut Process<'_>, arguments: &Arguments<'_>) -> Exit {
    let mut verified = 0;
    for line in read_lines(process, &arguments.operands)? {
        let Some((expected, path)) = line.split_once("  ") else {
            continue;
        };
        match process.read(path) {
            Err(_) if arguments.has(&["ignore-missing"]) => {}
            Ok(bytes) if sha256(&bytes) == expected => verified += 1,
            _ => return Err(format!("{path}: FAILED").into()),
        }
    }
    if verified == 0 {
        Err("no file was verified".into())
    } else {
        Ok(())
    }
}
