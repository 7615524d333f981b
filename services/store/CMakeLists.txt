pkg_check_modules(libbtrfsutil REQUIRED IMPORTED_TARGET libbtrfsutil)

space_library(store_pool
              SOURCES boot.c files.c images.c pool.c record.c sealed.c snapshots.c startup.c
                      templates.c vms.c
              LINK space_base space_crypto space_protos PkgConfig::libbtrfsutil)

space_program(spaceport-store SOURCES claims.c main.c server.c upkeep.c
              LINK store_pool space_service space_rpc space_metrics)

space_test(test_store_claims SOURCES tests/test_claims.c claims.c LINK space_loop)
space_test(test_store_import SOURCES tests/test_import.c tests/fixture.c LINK store_pool)
space_test(test_store_vms SOURCES tests/test_vms.c tests/fixture.c LINK store_pool)
if(SPACE_TESTS)
    set_tests_properties(test_store_import test_store_vms PROPERTIES SKIP_RETURN_CODE 77)
endif()
space_fuzzer(fuzz_store_record SOURCES tests/fuzz_record.c LINK store_pool)
