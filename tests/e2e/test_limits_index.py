"""Every row of the docs' tables of limits has a test.

A row is named by its page and the start of its first cell. It is in the TABLE of
test_limits_of_requests.py, or here with the names of its tests, end-to-end or unit.

A count that rises one request at a time cannot get far over its limit: there the requests go on
after the first refusal. A limit that has a setting may be tried at a smaller value.
"""

import re

from harness import REPO_DIR
from test_limits_of_requests import TABLE

TESTS = {
    "api.md": {
        "`command`": "a_sandbox_and_a_command_at_every_limit_at_once_run",
        "Page": "a_page_is_cut_by_count_and_by_size",
        "Sandboxes, vCPUs": "each_quota_admits_exactly_what_fits"
        " a_flood_slows_only_its_own_organization"
        " guessing_is_throttled_over_all_replicas_and_reveals_no_account"
        " an_address_has_10_guesses_at_an_account_and_50_in_all",
        "Operations waiting": "a_sandbox_has_a_bounded_backlog_that_never_bars_its_deletion",
        "An organization's denies": "the_largest_denies_reach_a_sandbox_with_the_largest_policy",
        "Open streams": "streams_are_limited_and_end_with_their_clients"
        " streams_and_connections_fill_their_limits_and_no_more",
        "Connections to": "stalled_clients_hold_nobody_up"
        " streams_and_connections_fill_their_limits_and_no_more",
        "Sending a head": "stalled_clients_time_out"
        " each_wait_lasts_as_long_as_its_limit_and_no_longer",
        "Reading nothing": "stalled_clients_are_dropped"
        " a_slow_client_meets_no_deadline"
        " each_wait_lasts_as_long_as_its_limit_and_no_longer",
        "An idle connection": "stalled_clients_are_dropped"
        " each_wait_lasts_as_long_as_its_limit_and_no_longer",
        "An attach's wait": "attach_waits_for_a_create_but_not_for_ever"
        " an_attach_waits_20_s_for_a_wake",
        "An open stream's wait": "an_open_stream_waits_for_its_node_only_so_long"
        " an_open_stream_outlasts_a_node_that_is_away_for_under_120_s",
    },
    "builds.md": {
        "Settings": "a_build_has_256_variables_of_48_kib",
        "Builds": "an_organization_has_32_open_builds_and_a_build_5_attempts"
        " only_so_many_builds_and_imports_run_at_once",
        "Attempts": "an_organization_has_32_open_builds_and_a_build_5_attempts"
        " a_build_that_takes_too_long_is_ended",
        "A log": "endless_output_is_cut_but_its_end_is_kept",
    },
    "e2b.md": {
        "A page": "an_e2b_page_has_100_items"
        " a_hundred_children_at_once"
        " an_e2b_fork_has_100_children",
        "Commands that run": "running_commands_are_limited",
        "A file's metadata": "a_bad_upload_is_refused_and_leaves_the_file_as_it_was"
        " a_listing_stops_growing_at_its_limit"
        " an_e2b_listing_has_32_mib",
        "Watches": "a_sandbox_has_64_polled_watchers"
        " a_polled_watcher_outlives_a_pause_and_the_api_and_tells_of_losses"
        " 10000_changes_are_kept_and_10000_entries_listed"
        " watched_directories_have_4_mib_of_paths_and_a_sandbox_32_watches",
        "Signed URLs": "guessing_at_signed_urls_is_throttled"
        " a_signed_url_is_tried_against_4096_sandboxes",
        "A call's wait": "each_wait_lasts_as_long_as_its_limit_and_no_longer",
        "Volumes": "volumes_have_their_inodes_sizes_snapshots_and_rate_of_requests",
    },
    "files.md": {
        "A stream": "a_slow_client_meets_no_deadline"
        " 2_gib_pass_through_a_small_guest_in_flat_memory"
        " each_wait_lasts_as_long_as_its_limit_and_no_longer",
        "`list`": "a_list_has_at_most_10000_entries"
        " long_names_end_a_list_and_make_hard_links_copies"
        " 10000_changes_are_kept_and_10000_entries_listed",
        "Hard links": "long_names_end_a_list_and_make_hard_links_copies",
        "The headers": "the_headers_of_a_tar_entry_have_1_mib",
        "A file of": "a_generated_file_has_8_mib a_generated_file_is_read_up_to_8_mib",
        "Calls at once": "calls_beyond_the_limit_wait_and_are_then_refused",
        "Keys": "a_full_ledger_forgets_its_oldest_key_that_is_not_running",
    },
    "guest.md": {
        "One record": "it_follows_its_model_whatever_the_readers_do"
        " a_log_is_whole_up_to_8_mib_in_records_of_64_kib",
        "One command's log": "with_no_reader_the_process_runs_on_and_the_latest_output_is_kept"
        " a_log_is_whole_up_to_8_mib_in_records_of_64_kib",
        "The output budget": "all_logs_together_keep_to_the_budget",
        "Commands kept": "running_commands_are_limited"
        " finished_commands_are_kept_until_newer_ones_evict_them",
        "Ids": "an_evicted_command_does_not_run_again",
    },
    "images.md": {
        "An image's layers": "bombs_stop_at_the_limits bombs_are_refused_and_leave_nothing",
        "Their entries": "bombs_stop_at_the_limits"
        " bombs_are_refused_and_leave_nothing"
        " an_image_has_256_mib_of_names_and_attributes",
        "Layers": "an_image_is_imported_at_each_limit_and_refused_beyond_it"
        " an_images_configuration_and_a_files_attributes_are_bounded",
        "A path": "an_image_is_imported_at_each_limit_and_refused_beyond_it",
        "A file's hard links": "an_image_is_imported_at_each_limit_and_refused_beyond_it"
        " an_images_configuration_and_a_files_attributes_are_bounded",
        "An import's time": "the_unpacker_has_nothing_and_is_ended_in_time"
        " only_so_many_builds_and_imports_run_at_once",
        "A blob": "a_blob_is_taken_up_to_its_size"
        " an_organization_has_10000_blobs_and_an_api_takes_32_at_once",
        "An organization's blobs": "blobs_make_way_expire_and_go_with_their_organization"
        " an_organization_has_10000_blobs_and_an_api_takes_32_at_once",
    },
    "interception.md": {
        "A ClientHello": "an_endless_or_interrupted_hello_is_refused"
        " a_hello_has_32_kib_and_heads_their_sizes",
        "An HTTP/1.x": "heads_have_limits"
        " handshakes_and_heads_have_a_time_limit_and_heads_a_size"
        " a_hello_has_32_kib_and_heads_their_sizes",
        "A reply's head": "an_ambiguous_or_endless_reply_is_refused"
        " a_hello_has_32_kib_and_heads_their_sizes"
        " an_http2_header_block_has_128_kib",
        "A handshake": "handshakes_and_heads_have_a_time_limit_and_heads_a_size"
        " each_wait_lasts_as_long_as_its_limit_and_no_longer",
        "HTTP/2 windows": "a_stalled_stream_holds_up_no_other_and_a_reset_is_passed_on"
        " an_http2_origin_is_read_as_far_as_its_windows"
        " an_http2_guest_is_read_as_far_as_its_windows",
        "Certificates": "a_sandbox_cannot_have_certificates_signed_without_limit"
        " 240_certificates_are_signed_in_a_minute",
        "Tickets": "the_oldest_ticket_makes_room a_long_chain_is_not_kept",
        "Buffers": "a_flow_that_would_overdraw_the_buffer_budget_is_ended",
        "Silence": "each_wait_lasts_as_long_as_its_limit_and_no_longer",
    },
    "interpreter.md": {
        "Contexts": "a_sandbox_has_32_contexts",
        "A request": "a_request_has_64_mib_and_a_result_a_million_values",
        "Values": "a_request_has_64_mib_and_a_result_a_million_values",
        "Output": "a_client_that_does_not_read_cannot_fill_the_server",
    },
    "network.md": {
        "TCP connections": "a_sandbox_at_its_limits_does_not_stall_another"
        " a_sandbox_has_512_flows_of_each_kind",
        "The same, while": "a_full_node_leaves_each_sandbox_eight_flows_and_lookups",
        "Lookups (": "lookups_have_a_rate_for_each_sandbox"
        " lookups_that_wait_are_capped_for_each_sandbox",
        "Lookups under": "a_sandbox_at_its_limits_does_not_stall_another",
        "Buffers": "a_sandboxs_flows_share_one_budget_and_give_it_back",
        "The kernel's buffers": "a_stalled_reader_stalls_its_origin_and_nobody_else"
        " the_kernel_buffers_1_mib_each_way",
        "The same, on": "a_stalled_reader_stalls_its_origin_and_nobody_else",
        "Synthetic": "a_full_table_forgets_the_name_that_is_least_used",
        "A DNS query": "a_query_has_1232_bytes_and_silence_a_time_limit",
        "A lookup": "a_query_has_1232_bytes_and_silence_a_time_limit"
        " a_lookup_waits_4_5_s_for_a_resolver a_lookup_has_10_s_for_all_resolvers",
        "Distinct": "a_flood_loses_detail_but_no_count_and_hides_no_denial",
        "A connection to": "a_dial_has_15_s_or_3_s_for_each_of_8_addresses",
    },
    "ports.md": {
        "Connections": "connections_to_ports_are_limited_and_leave_room_for_commands",
        "Active links": "links_are_checked_limited_audited_and_safe_to_repeat"
        " exposures_are_listed_limited_and_safe_to_repeat"
        " a_sandbox_lists_1000_exposures",
        "A pause": "stalled_clients_time_out each_wait_lasts_as_long_as_its_limit_and_no_longer",
        "One `forward`": "one_forward_has_32_ports one_forward_has_256_connections_and_more_wait",
        "A request's or": "a_request_to_a_port_has_a_head_of_32_kib",
    },
    "survival.md": {
        "Memory": "after_running_out_of_memory_the_next_command_runs"
        " commands_have_the_memory_shm_and_files_that_are_stated",
        "Processes": "a_program_that_runs_out_of_threads_or_files_lives_and_bars_no_other"
        " a_command_has_810_threads_and_all_together_2700",
        "The same": "commands_run_while_a_bomb_goes_off_in_the_background"
        " a_command_has_810_threads_and_all_together_2700",
        "CPU": "commands_run_while_a_bomb_goes_off_in_the_background"
        " a_command_of_many_processes_gets_no_more_cpu_than_one_of_one",
        "`/dev/shm`": "after_running_out_of_memory_the_next_command_runs"
        " commands_have_the_memory_shm_and_files_that_are_stated",
        "Disk": "a_sandbox_with_a_full_disk_runs_suspends_stops_and_starts",
        "Open files": "a_program_that_runs_out_of_threads_or_files_lives_and_bars_no_other"
        " commands_have_the_memory_shm_and_files_that_are_stated",
    },
    "templates.md": {
        "An organization's": "templates_tags_and_releases_number_1000_each",
        "A release's variables": "a_release_has_1024_variables a_build_has_256_variables_of_48_kib",
        "Enabled pools": "63_pools_can_be_enabled",
    },
    "tenancy.md": dict.fromkeys(
        ["`sandboxes`", "`vcpus`", "`storage_mib`", "`snapshots`"],
        "each_quota_admits_exactly_what_fits",
    ),
    "terminals.md": {
        "A client's message": "input_that_nothing_reads_holds_up_no_signal"
        " a_message_that_is_too_large_ends_only_the_socket"
        " a_message_has_1400_kib",
        "Input that": "input_that_is_not_taken_stops_the_reading_of_its_socket"
        " a_socket_is_not_read_beyond_4096_frames_that_wait"
        " an_input_holds_8_mib_and_512_kib_once_all_hold_256_mib",
        "Sockets without": "sockets_without_a_token_are_few_and_short_lived",
        "Streams": "limits_and_a_restart_of_the_api a_sandbox_has_a_limit_on_channels",
        "Writers": "a_process_remembers_its_latest_32_keys"
        " a_process_remembers_its_latest_32_writers",
        "A terminal": "output_runs_only_so_far_ahead_of_its_reader",
    },
    "vms.md": {
        "CPU": "a_guest_that_spins_gets_only_its_cpus",
        "Memory": "a_guest_that_allocates_meets_its_own_oom_killer",
        "Host threads": "a_guest_that_forks_adds_nothing_to_the_host"
        " a_vmm_that_makes_threads_is_held_to_its_limit",
        "Disk for a capture": "a_capture_that_would_fill_the_pool_is_refused",
        "Disk": "a_guest_that_writes_is_held_to_its_rate_and_size"
        " volumes_have_their_inodes_sizes_snapshots_and_rate_of_requests",
        "Network": "a_guest_that_sends_is_held_to_its_rate",
        "Console": "a_flooded_console_fills_nothing_on_the_host",
        "A node's guest memory": "with_no_memory_left_a_create_fails_clearly",
        "A node's disk": "with_no_disk_left_a_create_fails_clearly",
        "VMs starting": "a_hundred_children_at_once"
        " two_vms_a_core_start_and_as_many_more_after_a_standstill",
    },
    "volumes.md": {
        "Volumes of a sandbox": "four_volumes_go_through_every_state",
        "Volumes of an organization": "volumes_outlive_the_pool_and_then_leave_nothing"
        " volumes_have_their_inodes_sizes_snapshots_and_rate_of_requests",
        "Storage": "volumes_count_against_storage_and_stay_in_their_project",
        "Helpers": "a_helper_that_is_busy_does_not_make_way",
        "Speed": "a_guest_is_held_to_its_rate_on_a_volume"
        " volumes_have_their_inodes_sizes_snapshots_and_rate_of_requests",
        "Size": "volumes_have_their_inodes_sizes_snapshots_and_rate_of_requests",
        "A request's wait": "each_wait_lasts_as_long_as_its_limit_and_no_longer",
    },
    "watches.md": {
        "Open watches": "watches_are_limited_and_a_closed_one_makes_room"
        " watched_directories_have_4_mib_of_paths_and_a_sandbox_32_watches",
        "Directories": "the_kernels_limits_are_reported"
        " watched_directories_have_4_mib_of_paths_and_a_sandbox_32_watches",
        "Tracked paths": "a_full_journal_forgets_the_oldest_and_fits_a_frame"
        " 10000_changes_are_kept_and_10000_entries_listed",
    },
}
# Limits that the docs give in prose. Those that one request reaches are in TABLE, by their page.
IN_PROSE = {
    "api.md": {
        "An attach token's 5 minutes": "each_wait_lasts_as_long_as_its_limit_and_no_longer",
    },
    "backup.md": {
        "A passphrase": "a_passphrase_has_at_least_12_bytes",
        "Checksums": "checksums_over_4_gib_are_refused",
    },
    "builds.md": {
        "Builds that were never started": "a_template_keeps_32_builds_that_were_never_started",
    },
    "cli.md": {
        "A policy file": "a_policy_file_has_2_mib",
    },
    "cp.md": {
        "A path": "a_copy_out_has_paths_of_4095_bytes",
        "Memory": "a_copy_out_stops_at_512_mib_of_memory",
    },
    "egress.md": {
        "Stretches of ports": "a_lookup_tries_256_stretches_of_ports",
        "A profile's name": "a_profiles_name_has_63_characters",
    },
    "files.md": {
        "A key's 60 s and 10 minutes": "any_series_of_calls_follows_the_contract",
    },
    "grpc.md": {
        "A message": "a_grpc_message_has_4_mib",
    },
    "guest.md": {
        "Directories in /run": "run_gets_1000_directories_of_32_levels",
        "An argument": "an_argument_is_under_128_kib",
        "A process's lead": "output_runs_only_so_far_ahead_of_its_reader",
        "A frame": "a_huge_length_is_refused_before_its_body",
    },
    "lifecycle.md": {
        "Checkpoints": "only_the_newest_ten_checkpoints_stay",
    },
    "mtls.md": {
        "A node's name": "a_nodes_name_has_128_characters",
        "Calls with no request": "calls_that_send_no_request_keep_no_node_from_joining",
    },
    "injection.md": {
        "Refusals that wait": "refusals_wait_for_the_broker_up_to_16384",
    },
    "network.md": {
        "Addresses of a name": "a_dial_has_15_s_or_3_s_for_each_of_8_addresses",
        "A UDP flow's silence": "a_udp_flow_ends_after_30_s_of_silence",
        "Slots": "a_full_table_refuses_until_a_slot_is_released",
    },
    "operations.md": {
        "A request's id": "request_ids_are_echoed_only_if_they_are_safe",
        "A stack's directory": "a_stacks_directory_has_3839_bytes",
    },
    "secrets.md": {
        "Master keys": "later_keys_of_a_file_still_open_what_they_sealed",
        "An organization's secrets": "an_organization_has_only_so_many_secrets",
    },
    "settings.md": {
        "Each number's range": "each_number_is_taken_in_its_documented_range_alone",
    },
    "storage.md": {
        "A file": "a_file_of_2_tib_comes_back_and_a_larger_one_is_refused",
        "A manifest": "a_manifest_stays_under_256_mib a_stored_manifest_of_a_tib_is_refused_unread",
    },
    "survival.md": {
        "Calls to a silent agent": "calls_to_a_silent_agent_wait_as_long_as_their_limits",
    },
    "watches.md": {
        "A directory's path": "a_directory_is_watched_if_its_path_has_4095_bytes",
    },
}


def documented_rows():
    """Of the tables in a section on limits or quotas, and of those whose first column is Limit."""
    for page in sorted((REPO_DIR / "docs").glob("*.md")):
        is_on_limits = False
        for block in page.read_text().split("\n\n"):
            if block.startswith("#"):
                is_on_limits = bool(re.match("#+ (Limits|Quotas)", block))
            cells = re.findall(r"^\|(.*?)\|", block, re.MULTILINE)
            if cells and cells[0] != " Metric " and (is_on_limits or cells[0] == " Limit "):
                yield from (f"{page.name}: {cell.strip()}" for cell in cells[2:])


def test_every_documented_limit_has_a_test():
    named = [f"{page}: {row}" for page, rows in TESTS.items() for row in rows]
    known = (*named, *(key for key in TABLE if ": " in key))
    rows = list(documented_rows())
    assert [row for row in rows if not row.startswith(known)] == []
    assert [key for key in known if not any(row.startswith(key) for row in rows)] == []


def test_every_test_that_is_named_exists():
    sources = [*(REPO_DIR / "tests/e2e").glob("test_*.py")]
    for top in ("libshared", "services", "tools"):
        sources += (REPO_DIR / top).glob("**/tests/test_*.c")
    definition = re.compile(r"^(?:def test_|static \w+ )(\w+)\(", re.MULTILINE)
    defined = {name for path in sources for name in definition.findall(path.read_text())}
    pages = [*TESTS.values(), *IN_PROSE.values()]
    named = {name for rows in pages for names in rows.values() for name in names.split()}
    assert named - defined == set()
