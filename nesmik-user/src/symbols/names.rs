//! From a linker's symbol to the name in the source.

use std::fmt::{self, Write};

use cpp_demangle::DemangleOptions;

use crate::model::Name;

/// Longer symbols are shown as they are.
pub(super) const MAX_SYMBOL_BYTES: usize = 1 << 16;
/// Substitutions let a short symbol stand for an enormous name.
const MAX_NAME_BYTES: usize = 1 << 16;

/// Which piece of its source function a symbol is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Part {
    /// Code that is called. One call may pass through rising stages: from a function to its `.part`, or from the
    /// deleting to the complete to the base destructor. Originals and specialised clones are stage 0.
    Stage(u8),
    /// Rarely run blocks, which are entered by jumps alone.
    Cold,
    /// Picks one of the function's clones for this processor.
    Resolver,
}

/// Words with which compilers mark their clones.
const CLONE_MARKS: &[&str] = &[
    "cold",
    "part",
    "isra",
    "constprop",
    "lto_priv",
    "localalias",
    "clone",
    "llvm",
    "__uniq",
    "specialized",
    "argprom",
    "resolver",
    "ifunc",
    "default",
    "abi0",
    "cfi",
];
/// What `target_clones` names its clones after.
const PROCESSOR_MARKS: &[&str] = &["arch_", "avx", "sse", "ssse", "fma", "popcnt", "bmi"];

/// Splits `solve.isra.0.cold` into the original symbol and the marks.
fn split_marks(symbol: &str) -> (&str, &str) {
    let is_mark = |word: &str| CLONE_MARKS.contains(&word) || PROCESSOR_MARKS.iter().any(|it| word.starts_with(it));
    let mut base = symbol;
    let mut rest = symbol;
    while let Some((before, word)) = rest.rsplit_once('.') {
        if is_mark(word) && !before.is_empty() {
            base = before;
        } else if !word.bytes().all(|byte| byte.is_ascii_digit()) {
            break;
        }
        rest = before;
    }
    symbol.split_at(base.len())
}

pub fn part_of(symbol: &str) -> Part {
    let (base, marks) = split_marks(symbol);
    let has = |mark| marks.split('.').any(|word| word == mark);
    let variant = |codes: &[&str]| base.starts_with("_ZN") && codes.iter().any(|code| base.contains(code));
    if has("cold") {
        Part::Cold
    } else if has("resolver") {
        Part::Resolver
    } else {
        let stages = [variant(&["D1Ev"]), variant(&["C2E", "C2I", "D2Ev"]), has("part")];
        Part::Stage(stages.iter().rposition(|&is| is).map_or(0, |index| index as u8 + 1))
    }
}

/// `has_fortran` allows `solve_` to be read as Fortran's `solve`.
pub fn source_name(symbol: &str, has_fortran: bool) -> Name {
    let symbol = split_marks(symbol).0;
    let verbatim = Name::verbatim(symbol);
    if symbol.len() > MAX_SYMBOL_BYTES {
        return verbatim;
    }
    if let Some(plain) = rust(symbol) {
        return Name { full: plain.clone(), plain, ..verbatim };
    }
    if let Some((plain, full)) = cpp(symbol) {
        return Name { plain, full, ..verbatim };
    }
    match fortran(symbol, has_fortran) {
        Some(plain) => Name { full: plain.clone(), plain, any_case: true, ..verbatim },
        None => verbatim,
    }
}

struct Bounded(String);

impl Write for Bounded {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        self.0.push_str(text);
        if self.0.len() > MAX_NAME_BYTES { Err(fmt::Error) } else { Ok(()) }
    }
}

fn rust(symbol: &str) -> Option<String> {
    // Rust's older mangling is C++'s with a hash at the end.
    let hashed =
        || symbol.len().checked_sub(20).and_then(|at| symbol.get(at..)).is_some_and(|it| it.starts_with("17h"));
    let demangled = rustc_demangle::try_demangle(symbol).ok().filter(|_| symbol.starts_with("_R") || hashed())?;
    let mut name = Bounded(String::new());
    write!(name, "{demangled:#}").ok().map(|()| name.0)
}

fn cpp(symbol: &str) -> Option<(String, String)> {
    // An outlined OpenMP body keeps its suffix, to stay apart from the function around it.
    let (mangled, suffix) = symbol.split_at(symbol.find('.').unwrap_or(symbol.len()));
    let parsed = cpp_demangle::Symbol::new(mangled).ok().filter(|_| mangled.starts_with("_Z"))?;
    let spell = |options: DemangleOptions| {
        let mut name = Bounded(String::new());
        parsed.structured_demangle(&mut name, &options.no_return_type()).ok()?;
        Some(name.0.replace("[abi:cxx11]", "") + suffix)
    };
    Some((spell(DemangleOptions::new().no_params())?, spell(DemangleOptions::new())?))
}

fn fortran(symbol: &str, has_fortran: bool) -> Option<String> {
    let is_word = |text: &str| {
        text.starts_with(|it: char| it.is_ascii_lowercase())
            && text.bytes().all(|it| it.is_ascii_lowercase() || it.is_ascii_digit() || it == b'_')
    };
    // gfortran: `__mesh_MOD_refine`.
    if let Some((module, procedure)) = symbol.strip_prefix("__").and_then(|rest| rest.split_once("_MOD_")) {
        return Some(format!("{module}::{procedure}"));
    }
    // flang: `_QMmeshFouterPinner`, with a capital before each scope.
    if let Some(scopes) =
        symbol.strip_prefix("_Q").filter(|rest| rest.starts_with(['M', 'F', 'P']) && rest.contains('P'))
    {
        let words: Vec<&str> = scopes.split(['M', 'S', 'F', 'P']).filter(|word| !word.is_empty()).collect();
        return words.iter().all(|word| is_word(word)).then(|| words.join("::"));
    }
    let bare = symbol.strip_suffix('_')?;
    // Intel: `mesh_mp_refine_`, and `outer_IP_inner_` for a contained procedure.
    let scoped = bare.replacen("_mp_", "::", 1).replacen("_IP_", "::", 1);
    (scoped.split("::").all(is_word) && (has_fortran || scoped != bare)).then_some(scoped)
}

/// Whether a symbol shows that its file holds Fortran code: by a source file's name, or by a runtime's.
pub(super) fn betrays_fortran(symbol: &str) -> bool {
    const RUNTIMES: [&str; 6] =
        ["_gfortran_", "_FortranA", "for_write_seq", "for_alloc", "for_set_reentrancy", "MAIN__"];
    const EXTENSIONS: [&str; 7] = ["f", "for", "f77", "f90", "f95", "f03", "f08"];
    RUNTIMES.iter().any(|prefix| symbol.starts_with(prefix))
        || symbol.rsplit_once('.').is_some_and(|(_, end)| EXTENSIONS.iter().any(|it| it.eq_ignore_ascii_case(end)))
}

/// Returns a quick test that spares most symbols their demangling: it passes at least all those whose name `glob`
/// could match.
pub fn may_spell(glob: &str) -> impl Fn(&str) -> bool + use<> {
    // What manglings abbreviate, or demanglers add.
    const UNSPELT: &str = "operator std allocator basic_string string basic_istream basic_ostream basic_iostream \
        char_traits anonymous namespace lambda unnamed type non virtual thunk to covariant return const volatile \
        unsigned signed long short int char bool void float double wchar_t true false new delete decltype nullptr \
        closure impl for dyn mut as str usize isize shim vtable tls init wrapper function";
    let scope = glob.split(['<', '(', '{']).next().unwrap_or_default();
    let words = scope.split(|it: char| !it.is_ascii_alphabetic()).map(str::to_ascii_lowercase);
    let word = words.filter(|word| !UNSPELT.contains(word.as_str())).max_by_key(String::len).unwrap_or_default();
    move |symbol| {
        word.is_empty() || symbol.as_bytes().windows(word.len()).any(|it| it.eq_ignore_ascii_case(word.as_bytes()))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const NAMES: &[(&str, &str)] = &[
        ("solve", "solve"),
        ("solve.isra.0.cold", "solve"),
        ("solve.constprop.1.part.0", "solve"),
        ("solve.avx2", "solve"),
        ("solve._omp_fn.0", "solve._omp_fn.0"),
        ("_ZN7Problem5solveEi", "Problem::solve"),
        ("_ZN7Problem5solveEi.part.0", "Problem::solve"),
        ("_ZN7Problem5solveEi._omp_fn.1", "Problem::solve._omp_fn.1"),
        ("_ZN7ProblemD0Ev", "Problem::~Problem"),
        ("_Z3maxIiET_S0_S0_", "max<int>"),
        ("_ZN1AmlERKS_", "A::operator*"),
        ("_Z4nameB5cxx11v", "name"),
        ("_ZN12_GLOBAL__N_14stepEv", "(anonymous namespace)::step"),
        ("_ZN4mesh6refine17h0123456789abcdefE", "mesh::refine"),
        ("_RNvCs1234_4mesh6refine", "mesh::refine"),
        ("__mesh_MOD_refine", "mesh::refine"),
        ("mesh_mp_refine_", "mesh::refine"),
        ("_QMmeshPrefine", "mesh::refine"),
        ("_QMmeshFouterPinner", "mesh::outer::inner"),
        ("_QPdgemm", "dgemm"),
        ("dgemm_", "dgemm"),
        ("main.(*Mesh).Refine", "main.(*Mesh).Refine"),
    ];

    #[test]
    fn symbols_get_their_source_names() {
        for (symbol, expected) in NAMES {
            assert_eq!(source_name(symbol, true).plain, *expected);
        }
        assert_eq!(source_name("private_", false).plain, "private_");
        assert_eq!(source_name("_ZN7Problem5solveEi", false).full, "Problem::solve(int)");
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn the_quick_test_passes_every_match(index in 0..NAMES.len(), start in 0..30usize, length in 0..30usize) {
            let (symbol, name) = NAMES[index];
            let piece: String = name.chars().skip(start).take(length).collect();
            let glob = format!("*{piece}*");
            prop_assert!(may_spell(&glob)(symbol));
        }

        #[test]
        fn any_symbol_has_a_name(symbol in "(_ZN?|_R|_Q|__)?[A-Za-z0-9_.é]{1,40}") {
            prop_assert!(!source_name(&symbol, true).plain.is_empty());
        }
    }
}
