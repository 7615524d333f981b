pkg_check_modules(libbtrfsutil REQUIRED IMPORTED_TARGET libbtrfsutil)
pkg_check_modules(ext2fs REQUIRED IMPORTED_TARGET ext2fs com_err)

space_library(store_pool
              SOURCES boot.c census.c files.c images.c lineage.c pool.c record.c sealed.c
                      snapshots.c startup.c templates.c vms.c
              LINK space_base space_crypto space_protos PkgConfig::libbtrfsutil)

space_library(store_mkfs SOURCES mkfs.c LINK space_base PkgConfig::ext2fs)
space_library(store_drives SOURCES drives.c ext4.c LINK store_pool store_mkfs)

space_library(store_durable
              SOURCES digest.c task.c durable/collect.c durable/copy.c durable/fetch.c durable/layout.c
                      durable/manifest.c durable/pages.c durable/plan.c durable/upload.c
                      durable/vault.c objects/directory.c objects/objects.c objects/s3.c
                      objects/s3_http.c objects/s3_reply.c
              LINK store_pool space_aws Threads::Threads PkgConfig::expat PkgConfig::libcurl
                   PkgConfig::libzstd)
target_include_directories(store_durable PRIVATE ${CMAKE_CURRENT_SOURCE_DIR})

space_program(spaceport-store
              SOURCES background.c cache.c claims.c collector.c main.c server.c store.c transfers.c
                      upkeep.c
              LINK store_drives store_durable space_service space_rpc space_metrics)

space_test(test_store_claims SOURCES tests/test_claims.c claims.c LINK space_loop)
space_test(test_store_import SOURCES tests/test_import.c tests/fixture.c LINK store_pool)
space_test(test_store_vms SOURCES tests/test_vms.c tests/fixture.c LINK store_pool)
space_test(test_store_drives SOURCES tests/test_drives.c tests/fixture.c LINK store_drives)
foreach(subject collect durable largest)
    space_test(test_store_${subject}
               SOURCES tests/test_${subject}.c tests/durable_fixture.c tests/fixture.c
               LINK store_durable)
endforeach()
space_test(test_store_digest SOURCES tests/test_digest.c LINK store_durable)
space_test(test_store_s3_reply SOURCES tests/test_s3_reply.c LINK store_durable)
space_fuzzer(fuzz_store_record SOURCES tests/fuzz_record.c LINK store_pool)
space_fuzzer(fuzz_store_manifest SOURCES tests/fuzz_manifest.c LINK store_durable)
space_fuzzer(fuzz_store_s3_reply SOURCES tests/fuzz_s3_reply.c LINK store_durable)

space_sources(image image/*.c)
space_library(store_image SOURCES ${image} LINK space_crypto space_json space_protos)
target_include_directories(store_image PUBLIC ${CMAKE_CURRENT_SOURCE_DIR})

space_sources(unpack unpack/*.c)
list(REMOVE_ITEM unpack unpack/main.c)
space_library(store_unpack SOURCES ${unpack} LINK store_image store_mkfs PkgConfig::libarchive)
space_program(spaceport-unpack SOURCES unpack/main.c LINK store_unpack space_service)

space_sources(import import/*.c)
list(REMOVE_ITEM import import/methods.c)
space_library(store_import SOURCES ${import}
              LINK store_durable store_image space_policy PkgConfig::libcares)
target_sources(spaceport-store PRIVATE import/methods.c)
target_link_libraries(spaceport-store PRIVATE store_import)
add_dependencies(spaceport-store spaceport-unpack)

space_checks(store unpack/tests LINK store_unpack)
space_checks(store import/tests LINK store_import)

space_library(store_configured SOURCES objects/configured.c LINK store_durable space_settings)
target_include_directories(store_configured PRIVATE ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(spaceport-store PRIVATE store_configured)

space_sources(archive archive/*.c)
space_program(spaceport-archive SOURCES ${archive} LINK store_configured space_json space_service)
