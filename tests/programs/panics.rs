use std::hint::black_box;

#[inline(never)]
fn t_leaf() {
    black_box(());
}

struct Guard;

impl Drop for Guard {
    fn drop(&mut self) {
        t_leaf();
        black_box(());
    }
}

#[inline(never)]
fn t_panic(round: u32) {
    assert!(black_box(round) % 2 == 0);
}

#[inline(never)]
fn t_guarded(round: u32) {
    let _guard = Guard;
    t_panic(round);
    black_box(());
}

fn panics(round: u32) -> bool {
    std::panic::catch_unwind(|| t_guarded(round)).is_err()
}

#[inline(never)]
fn t_catch(round: u32) -> bool {
    black_box(panics(round))
}

fn main() {
    std::panic::set_hook(Box::new(|_| {}));
    println!("caught {}", (0..100).filter(|&round| t_catch(round)).count());
    println!("path 100 panics::t_catch\npath 100 panics::t_catch panics::t_guarded");
    println!("path 100 panics::t_catch panics::t_guarded panics::t_panic");
    println!("path 100 panics::t_catch panics::t_guarded panics::t_leaf");
}
