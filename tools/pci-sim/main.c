// SPDX-License-Identifier: GPL-2.0-only
/* Loading and unloading, and the cards that the parameters ask for. */
#define pr_fmt(fmt) KBUILD_MODNAME ": " fmt

#include <linux/module.h>

#include "pci_sim.h"

static unsigned char num_pfs = 1;
module_param(num_pfs, byte, 0444);
MODULE_PARM_DESC(num_pfs, "SR-IOV cards to make, one on each bus from 01 (0 to 255, default 1)");

static unsigned char max_vfs = 8;
module_param(max_vfs, byte, 0444);
MODULE_PARM_DESC(max_vfs, "VFs that each of them can have (0 to 255, default 8)");

static unsigned short domain = 0x0100;
module_param(domain, ushort, 0444);
MODULE_PARM_DESC(domain, "Their PCI domain (default 0x0100)");

static struct device *root;

static int plug_initial_cards(void)
{
	int error = 0;

	for (unsigned int bus = 1; bus <= num_pfs && !error; bus++) {
		struct sim_card card;
		char description[64];

		snprintf(description, sizeof(description), "%04x:%02x:00.0 vfs=%u serial=%04x%04x%02x", domain,
			 bus, max_vfs, SIM_VENDOR, domain, bus);
		error = sim_card_parse(description, &card) ?: sim_plug(&card);
	}
	return error;
}

static int __init sim_init(void)
{
	int error;

	root = root_device_register(KBUILD_MODNAME);
	if (IS_ERR(root))
		return PTR_ERR(root);
	error = sim_iommu_init(root);
	if (error)
		goto remove_root;
	error = pci_register_driver(&sim_driver);
	if (error)
		goto remove_iommu;
	error = sim_buses_init(root);
	if (error)
		goto remove_driver;
	sim_controls_init();
	error = plug_initial_cards();
	if (!error)
		return 0;
	sim_buses_exit();
	sim_controls_exit();
remove_driver:
	pci_unregister_driver(&sim_driver);
remove_iommu:
	sim_iommu_exit();
remove_root:
	root_device_unregister(root);
	return error;
}
module_init(sim_init);

static void __exit sim_exit(void)
{
	sim_buses_exit();
	sim_controls_exit();
	pci_unregister_driver(&sim_driver);
	sim_iommu_exit();
	root_device_unregister(root);
}
module_exit(sim_exit);

MODULE_DESCRIPTION("Simulated PCI cards, for tests only");
MODULE_LICENSE("GPL");
