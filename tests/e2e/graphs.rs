//! Random call graphs with throws, jumps and tail calls, compiled and traced.

use std::fmt::Write;

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed, TestRunner};

use crate::harness::{Lab, builds};

const FUNCTIONS: usize = 14;

/// A callee is so many functions further on, so every graph ends.
#[derive(Clone, Debug)]
enum Statement {
    Call(usize),
    CallThroughPointer(usize),
    Catch(usize),
    SetJump(usize),
    /// In one round of so many.
    Throw(u32),
    Jump(u32),
    Return(u32),
}

#[derive(Clone, Debug)]
struct Function {
    statements: Vec<Statement>,
    tail_call: Option<usize>,
    frame_bytes: usize,
}

fn function() -> impl Strategy<Value = Function> {
    let (callee, period) = (1..5usize, 3..12u32);
    let statement = prop_oneof![
        3 => callee.clone().prop_map(Statement::Call),
        2 => callee.clone().prop_map(Statement::CallThroughPointer),
        2 => callee.clone().prop_map(Statement::Catch),
        1 => callee.clone().prop_map(Statement::SetJump),
        1 => period.clone().prop_map(Statement::Throw),
        1 => period.clone().prop_map(Statement::Jump),
        1 => period.prop_map(Statement::Return),
    ];
    (prop::collection::vec(statement, 1..4), prop::option::of(callee), prop::sample::select(&[1, 64, 3000]))
        .prop_map(|(statements, tail_call, frame_bytes)| Function { statements, tail_call, frame_bytes })
}

/// Only clang can be made to keep a tail call, and not in a function that calls `setjmp`.
const PRELUDE: &str = r#"#include <setjmp.h>
#include "own.h"
#ifdef __clang__
#define TAIL(callee) [[clang::musttail]] return callee(caller, round, landing)
#else
#define TAIL(callee) callee(p, round, landing)
#endif
typedef void Function(int, int, jmp_buf *);
static __attribute__((noinline)) void with_landing(Function *function, int p, int round) {
    jmp_buf landing;
    if (!setjmp(landing)) function(p, round, &landing);
}
"#;

fn source(functions: &[Function]) -> Result<String, std::fmt::Error> {
    let mut text = String::from(PRELUDE);
    for (index, function) in functions.iter().enumerate().rev() {
        let callee = |distance: usize| format!("t_{}", (index + distance).min(FUNCTIONS));
        if index + 1 == FUNCTIONS {
            writeln!(text, "TRACED void t_{FUNCTIONS}(int p, int, jmp_buf *) {{ ENTER(p); RETURN; }}")?;
        }
        writeln!(text, "TRACED void t_{index}(int caller, int round, jmp_buf *landing) {{")?;
        writeln!(
            text,
            "int p = own_enter(caller, __func__); volatile char room[{}]; room[0] = 0;",
            function.frame_bytes
        )?;
        for statement in &function.statements {
            let when = |period| format!("if ((round + {index}) % {period} == 0)");
            match *statement {
                Statement::Call(to) => writeln!(text, "{}(p, round, landing);", callee(to)),
                Statement::CallThroughPointer(to) => {
                    writeln!(text, "{{ Function *volatile f = {}; f(p, round, landing); }}", callee(to))
                }
                Statement::Catch(to) => writeln!(text, "try {{ {}(p, round, landing); }} catch (int) {{}}", callee(to)),
                Statement::SetJump(to) => writeln!(text, "with_landing({}, p, round);", callee(to)),
                Statement::Throw(period) => writeln!(text, "{} throw 1;", when(period)),
                Statement::Jump(period) => writeln!(text, "{} longjmp(*landing, 1);", when(period)),
                Statement::Return(period) => writeln!(text, "{} {{ RETURN; return; }}", when(period)),
            }?;
        }
        writeln!(
            text,
            "{}; RETURN; }}",
            function.tail_call.map(|to| format!("TAIL({})", callee(to))).unwrap_or_default()
        )?;
    }
    let round = "try { with_landing(t_0, ROOT, round); } catch (int) {} if (round == 300) usleep(30000);";
    writeln!(text, "int main() {{ for (int round = 0; round < 400; round++) {{ {round} }} }}")?;
    Ok(text)
}

#[test]
fn the_call_tree_is_the_one_that_the_program_logs() {
    let (lab, builds) = (Lab::new(), builds());
    let config = Config {
        cases: 16,
        max_shrink_iters: 0,
        rng_seed: RngSeed::Fixed(7),
        failure_persistence: None,
        ..Config::default()
    };
    let case = std::cell::Cell::new(0);
    let check = |functions: Vec<Function>| {
        let build = builds[case.replace(case.get() + 1) % builds.len()];
        lab.check_paths("t_*", &build.program(&lab.write("graph.cpp", source(&functions).unwrap())));
        Ok(())
    };
    TestRunner::new(config).run(&prop::collection::vec(function(), FUNCTIONS), check).unwrap();
}
