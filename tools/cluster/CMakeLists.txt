space_program(spaceport-cluster SOURCES authority.c files.c health.c join.c main.c
              LINK space_cluster_ca space_settings space_verbs)
target_include_directories(spaceport-cluster PRIVATE ${PROJECT_SOURCE_DIR}/tools/spaceport)
