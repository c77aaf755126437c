//! The twin of the saved game in `programs/generic.flan`, on serde_json.

use std::hint::black_box;

use serde::{Deserialize, Serialize};

const COUNT: u32 = 1000;

#[derive(Clone, Serialize, Deserialize)]
enum Item {
    Torch,
    Potion(u8),
    Note(String),
}

#[derive(Serialize, Deserialize)]
struct V3 {
    x: f32,
    y: f32,
    z: f32,
}

#[derive(Serialize, Deserialize)]
struct Entity {
    id: u64,
    name: String,
    position: V3,
    health: i32,
    alive: bool,
    born: f64,
    target: Option<u32>,
    items: Vec<Item>,
}

fn entity(index: u32) -> Entity {
    let items =
        [Item::Torch, Item::Potion(index as u8), Item::Note("beware of the \"dog\"".into())];
    let x = index as f32;
    Entity {
        id: u64::from(index) * 7919,
        name: format!("settler number {index}"),
        position: V3 { x: x / 7.0, y: x * 0.25, z: 100.0 - x / 3.0 },
        health: (index % 200) as i32 - 50,
        alive: index % 5 < 4,
        born: f64::from(index) / 60.0,
        target: index.is_multiple_of(2).then_some(index),
        items: items[..index as usize % 4].to_vec(),
    }
}

pub fn run(workload: &str, turns: &str) {
    let turns = 0..turns.parse::<u32>().expect("the size is a number");
    let entities = Vec::from_iter((0..COUNT).map(entity));
    let write = || serde_json::to_string(black_box(&entities)).expect("it is plain data");
    match workload {
        "write" => println!("{}", turns.map(|_| write().len()).all(|size| size > 0)),
        "read" => {
            let text = write();
            let read =
                |_| serde_json::from_str::<Vec<Entity>>(black_box(&text)).expect("it was written");
            let weight = |it: Entity| i64::from(it.health) + it.items.len() as i64;
            println!("{}", turns.flat_map(read).map(weight).sum::<i64>());
        }
        other => panic!("there is no workload `{other}`"),
    }
}
