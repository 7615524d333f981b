space_library(space_guest SOURCES failure.c frame.c LINK space_loop space_protos)

space_test(test_guest_frame SOURCES tests/test_frame.c LINK space_guest)
space_fuzzer(fuzz_guest_frames SOURCES tests/fuzz_frames.c LINK space_guest)
