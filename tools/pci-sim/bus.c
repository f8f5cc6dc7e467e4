// SPDX-License-Identifier: GPL-2.0-only
/* Root buses whose configuration cycles reach our functions, and plugging cards into them. */
#define pr_fmt(fmt) KBUILD_MODNAME ": " fmt

#include <linux/debugfs.h>
#include <linux/module.h>
#include <linux/slab.h>

#include "pci_sim.h"

struct sim_bus {
	struct pci_sysdata sysdata;
	struct resource numbers;
	struct pci_bus *pci;
	struct list_head link;
	struct sim_function *functions[SIM_DEVFNS];
};

static struct device *root_device;
static LIST_HEAD(buses);
/* For plugging, and so for `buses`. */
static DEFINE_MUTEX(plug_lock);
/* For `functions` and their configuration spaces. */
static DEFINE_RAW_SPINLOCK(config_lock);

static struct sim_bus *sim_bus_of(struct pci_bus *pci)
{
	return container_of(pci->sysdata, struct sim_bus, sysdata);
}

static int read_config(struct pci_bus *pci, unsigned int devfn, int where, int size, u32 *value)
{
	guard(raw_spinlock_irqsave)(&config_lock);
	*value = sim_config_read(sim_bus_of(pci)->functions[devfn], where, size);
	return PCIBIOS_SUCCESSFUL;
}

static int write_config(struct pci_bus *pci, unsigned int devfn, int where, int size, u32 value)
{
	guard(raw_spinlock_irqsave)(&config_lock);
	sim_config_write(sim_bus_of(pci)->functions[devfn], where, size, value);
	return PCIBIOS_SUCCESSFUL;
}

static struct pci_ops config_ops = { .read = read_config, .write = write_config };

/* NULL for a device that is not ours. */
struct sim_function *sim_function_of(struct device *dev)
{
	struct pci_dev *pdev = to_pci_dev(dev);

	if (!dev_is_pci(dev) || pdev->bus->ops != &config_ops)
		return NULL;
	return sim_bus_of(pdev->bus)->functions[pdev->devfn];
}
EXPORT_SYMBOL_GPL(sim_function_of);

static struct sim_bus *find_bus(const struct sim_address *address)
{
	struct sim_bus *bus;

	list_for_each_entry(bus, &buses, link)
		if (bus->sysdata.domain == address->domain && bus->pci->number == address->bus)
			return bus;
	return NULL;
}

static struct sim_bus *create_bus(const struct sim_address *address)
{
	struct sim_bus *bus;
	LIST_HEAD(resources);

	if (pci_find_bus(address->domain, address->bus)) {
		pr_err("this machine has a real bus %04x:%02x\n", address->domain, address->bus);
		return ERR_PTR(-EEXIST);
	}
	bus = kzalloc(sizeof(*bus), GFP_KERNEL);
	if (!bus)
		return ERR_PTR(-ENOMEM);
	bus->sysdata.domain = address->domain;
	bus->sysdata.node = NUMA_NO_NODE;
	bus->numbers = (struct resource){ .start = address->bus, .end = address->bus, .flags = IORESOURCE_BUS };
	pci_add_resource(&resources, &bus->numbers);
	bus->pci = pci_create_root_bus(root_device, address->bus, &config_ops, &bus->sysdata, &resources);
	if (!bus->pci) {
		pci_free_resource_list(&resources);
		kfree(bus);
		return ERR_PTR(-ENOMEM);
	}
	list_add(&bus->link, &buses);
	return bus;
}

static struct sim_function *add_function(struct sim_bus *bus, const struct sim_card *card,
					 struct sim_function *pf, unsigned int vf_index)
{
	unsigned int devfn = card->address.devfn + (pf ? card->vf_offset + vf_index : 0);
	struct sim_function *function;

	if (bus->functions[devfn]) {
		pr_err("%s:%02x.%x is taken\n", dev_name(&bus->pci->dev), PCI_SLOT(devfn), PCI_FUNC(devfn));
		return ERR_PTR(-EEXIST);
	}
	function = kzalloc(sizeof(*function), GFP_KERNEL);
	if (!function)
		return ERR_PTR(-ENOMEM);
	function->card = *card;
	function->card.address.devfn = devfn;
	function->card.vfs = pf ? 0 : card->vfs;
	function->pf = pf;
	function->vf_index = vf_index;
	sim_config_init(function);
	sim_controls_add(function);
	scoped_guard(raw_spinlock_irqsave, &config_lock)
		bus->functions[devfn] = function;
	return function;
}

static void remove_card(struct sim_bus *bus, struct sim_function *pf)
{
	struct pci_dev *pdev = pci_get_slot(bus->pci, pf->card.address.devfn);

	if (pdev) {
		pci_stop_and_remove_bus_device_locked(pdev);
		pci_dev_put(pdev);
	}
	/* Downwards, so that the PF goes last. */
	for (int devfn = SIM_DEVFNS - 1; devfn >= 0; devfn--) {
		struct sim_function *function = bus->functions[devfn];

		if (!function || (function != pf && function->pf != pf))
			continue;
		debugfs_remove_recursive(function->controls);
		scoped_guard(raw_spinlock_irqsave, &config_lock)
			bus->functions[devfn] = NULL;
		kfree(function);
	}
}

int sim_plug(const struct sim_card *card)
{
	struct sim_function *pf;
	struct sim_bus *bus;
	struct pci_dev *pdev;

	guard(mutex)(&plug_lock);
	bus = find_bus(&card->address) ?: create_bus(&card->address);
	if (IS_ERR(bus))
		return PTR_ERR(bus);
	pf = add_function(bus, card, NULL, 0);
	if (IS_ERR(pf))
		return PTR_ERR(pf);
	for (unsigned int index = 0; index < card->vfs; index++) {
		struct sim_function *vf = add_function(bus, card, pf, index);

		if (IS_ERR(vf)) {
			remove_card(bus, pf);
			return PTR_ERR(vf);
		}
	}
	pci_lock_rescan_remove();
	pdev = pci_scan_single_device(bus->pci, card->address.devfn);
	if (pdev)
		pci_bus_add_device(pdev);
	pci_unlock_rescan_remove();
	if (!pdev)
		remove_card(bus, pf);
	return pdev ? 0 : -ENODEV;
}

int sim_unplug(const struct sim_address *address)
{
	struct sim_function *function;
	struct sim_bus *bus;

	guard(mutex)(&plug_lock);
	bus = find_bus(address);
	function = bus ? bus->functions[address->devfn] : NULL;
	if (!function || function->pf)
		return -ENODEV;
	remove_card(bus, function);
	return 0;
}

static int on_bus_event(struct notifier_block *block, unsigned long event, void *dev)
{
	struct sim_function *function = event == BUS_NOTIFY_ADD_DEVICE ? sim_function_of(dev) : NULL;

	if (!function)
		return NOTIFY_DONE;
	set_dev_node(dev, function->card.numa_node);
	return notifier_from_errno(function->card.no_iommu ? 0 : sim_iommu_adopt(dev));
}

/* Ahead of the IOMMU core's notifier, which has priority 0. */
static struct notifier_block bus_events = { .notifier_call = on_bus_event, .priority = 1 };

int sim_buses_init(struct device *root)
{
	root_device = root;
	return bus_register_notifier(&pci_bus_type, &bus_events);
}

void sim_buses_exit(void)
{
	struct sim_bus *bus, *next;

	guard(mutex)(&plug_lock);
	list_for_each_entry_safe(bus, next, &buses, link) {
		/* Upwards, so that each VF has gone with its PF before its turn. */
		for (int devfn = 0; devfn < SIM_DEVFNS; devfn++)
			if (bus->functions[devfn])
				remove_card(bus, bus->functions[devfn]);
		pci_lock_rescan_remove();
		pci_stop_root_bus(bus->pci);
		pci_remove_root_bus(bus->pci);
		pci_unlock_rescan_remove();
		list_del(&bus->link);
		kfree(bus);
	}
	bus_unregister_notifier(&pci_bus_type, &bus_events);
}
