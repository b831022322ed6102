"""Print the figures at training scale that docs/performance.md reports, as a table. Names choose some."""

import scale_commands
import scale_export
import scale_recording

from measuring import print_table

BENCHMARKS = {
    "record_environments": scale_recording.environments,
    "export_environments": scale_export.environments,
    "record_episodes": scale_recording.many_episodes,
    "export_episodes": scale_export.many_episodes,
    "record_frames": scale_recording.long_episode,
    "export_frames": scale_export.long_episode,
    "finish_steps": scale_recording.finishing,
    "commands": scale_commands.on_recordings,
    "layout_commands": scale_commands.on_layouts,
    "formats": scale_export.formats,
}

if __name__ == "__main__":
    print_table(BENCHMARKS)
