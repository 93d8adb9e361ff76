//! `hallpass demo`

mod console;
mod text;
mod user;
mod workers;
mod world;

use anyhow::Result;

use self::world::World;
use super::serve;

#[derive(clap::Args)]
pub(super) struct Options {
    /// Run it unattended, as text, with no browser
    #[arg(long)]
    play: bool,
    /// Print the console's link, and start no browser
    #[arg(long, conflicts_with = "play")]
    print: bool,
}

pub(super) async fn run(options: Options) -> Result<()> {
    let stop = serve::stop_signal()?;
    let world = World::start().await?;
    let shown =
        async { if options.play { text::play(&world).await } else { console::guide(&world, !options.print).await } };
    let shown = tokio::select! {
        shown = shown => shown,
        () = stop => Ok(()),
    };
    world.stop().await;
    shown
}
