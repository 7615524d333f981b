/* The handlers for volumes. */
#pragma once

#include "native/handlers.h"

#define VOLUME "/v1/volumes/{volume_id}"
#define VOLUME_SNAPSHOT "/v1/volume-snapshots/{volume_snapshot_id}"

handler create_volume, list_volumes, get_volume, delete_volume;
handler create_volume_snapshot, list_volume_snapshots, get_volume_snapshot, delete_volume_snapshot;

/* Each is the handler of a sandbox's route for files, on the volume's helper. */
handler stat_volume_file, list_volume_files, read_volume_file, write_volume_file,
    write_volume_files, make_volume_directory, remove_volume_file, rename_volume_file,
    download_volume_file, upload_volume_file, download_volume_tar, upload_volume_tar;
