/* A stand-in for libnvfm.so.1. The address says how it behaves, and each change is logged to LOG. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

struct connection {
    unsigned version;
    char address[256];
    unsigned timeout_ms, is_unix, address_type;
};
struct gpu {
    unsigned physical_id;
    char uuid[80], bus_id[32];
    unsigned links, max_links, line_rate;
};
struct partition {
    unsigned id, is_active, gpu_count;
    struct gpu gpus[16];
};
struct partition_list {
    unsigned version, count, max_count;
    struct partition partitions[64];
};
struct active_list {
    unsigned version, count, ids[64];
};
struct pci_address {
    unsigned domain, bus, device, function;
};
_Static_assert(sizeof(struct connection) == 272, "");
_Static_assert(sizeof(struct partition_list) == 131852, "");
_Static_assert(sizeof(struct active_list) == 264, "");

/* It does not fit in an int. */
#define HANDLE ((void *)0x123456789abcUL)
static int is_started;
static FILE *log_file;

int fmLibInit(void) {
    log_file = fopen(LOG, "a");
    return is_started++ ? -7 : 0;
}

int fmLibShutdown(void) { return is_started ? 0 : -4; }

int fmConnect(struct connection *given, void **handle) {
    int is_old = strstr(given->address, "old") != NULL;
    if (!is_started) return -4;
    if (given->version != (is_old ? 0x0100010C : 0x02000110)) return -6;
    if (!given->timeout_ms || strstr(given->address, "away")) return -9;
    if (strstr(given->address, "hangs")) pause();
    if (strstr(given->address, "crashes")) abort();
    printf("a line of the library's own, with no end");
    fprintf(log_file, "%s unix=%u type=%u", given->address, given->is_unix, is_old ? 0 : given->address_type);
    *handle = HANDLE;
    return 0;
}

int fmDisconnect(void *handle) {
    fprintf(log_file, handle == HANDLE ? ".\n" : "?\n");
    return 0;
}

/* The most that fits: the last partition has 16 GPUs, and the one before it 15. */
int fmGetSupportedFabricPartitions(void *handle, struct partition_list *list) {
    if (handle != HANDLE) return -1;
    if (list->version != 0x0102030C) return -6;
    memset(list->partitions, 0x55, sizeof list->partitions);
    list->count = list->max_count = 64;
    for (unsigned index = 0; index < 64; index++) {
        struct partition *one = &list->partitions[index];
        one->id = 100 + index;
        one->is_active = index % 2;
        one->gpu_count = index % 16 + 1;
        for (unsigned gpu = 0; gpu < one->gpu_count; gpu++) one->gpus[gpu].physical_id = 16 - gpu;
    }
    return 0;
}

int fmActivateFabricPartition(void *handle, unsigned id) {
    fprintf(log_file, " activate %u", id);
    return handle == HANDLE ? 0 : -1;
}

int fmActivateFabricPartitionWithVFs(void *handle, unsigned id, struct pci_address *vfs, unsigned count) {
    fprintf(log_file, " activate %u with", id);
    for (struct pci_address *vf = vfs; vf < vfs + count; vf++)
        fprintf(log_file, " %04x:%02x:%02x.%x", vf->domain, vf->bus, vf->device, vf->function);
    return handle == HANDLE ? 0 : -1;
}

int fmDeactivateFabricPartition(void *handle, unsigned id) {
    fprintf(log_file, " deactivate %u", id);
    return handle == HANDLE ? -18 : -1;
}

int fmSetActivatedFabricPartitions(void *handle, struct active_list *list) {
    if (list->version != 0x01000108) return -6;
    fprintf(log_file, " active");
    for (unsigned index = 0; index < list->count; index++) fprintf(log_file, " %u", list->ids[index]);
    return handle == HANDLE ? 0 : -1;
}
