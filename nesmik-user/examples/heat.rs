//! A small program to trace: heat spreads from one edge of a plate.

const SIDE: usize = 400;
const STEPS: usize = 2000;

type Plate = Vec<[f64; SIDE]>;

#[inline(never)]
fn diffuse(from: &Plate, to: &mut Plate) {
    for (rows, row) in from.windows(3).zip(&mut to[1..]) {
        for column in 1..SIDE - 1 {
            row[column] = (rows[0][column] + rows[2][column] + rows[1][column - 1] + rows[1][column + 1]) / 4.0;
        }
    }
}

#[inline(never)]
fn mean_temperature(plate: &Plate) -> f64 {
    plate.iter().flatten().sum::<f64>() / (SIDE * SIDE) as f64
}

fn main() {
    let mut plate = vec![[20.0; SIDE]; SIDE];
    plate[0] = [100.0; SIDE];
    let mut next = plate.clone();
    for step in 1..=STEPS {
        diffuse(&plate, &mut next);
        std::mem::swap(&mut plate, &mut next);
        if step % 500 == 0 {
            println!("step {step}: {:.2} degrees", mean_temperature(&plate));
        }
    }
}
