from .record_episodes import RecordEpisodes as RecordEpisodes
from .replay_layouts import ReplayLayouts as ReplayLayouts
