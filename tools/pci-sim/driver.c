// SPDX-License-Identifier: GPL-2.0-only
/* The host's own driver for our cards: it turns VFs on and off, and gives a NIC its interface. */
#include <linux/etherdevice.h>

#include "pci_sim.h"

static netdev_tx_t drop_packet(struct sk_buff *packet, struct net_device *netdev)
{
	dev_kfree_skb_any(packet);
	return NETDEV_TX_OK;
}

static const struct net_device_ops netdev_ops = {
	.ndo_start_xmit = drop_packet,
	.ndo_set_mac_address = eth_mac_addr,
};

static int add_netdev(struct pci_dev *pdev, const struct sim_function *function)
{
	struct net_device *netdev = devm_alloc_etherdev(&pdev->dev, 0);

	if (!netdev)
		return -ENOMEM;
	if (function->pf)
		snprintf(netdev->name, IFNAMSIZ, "%.10sv%u", function->card.netdev, (u8)function->vf_index);
	else
		strscpy(netdev->name, function->card.netdev, IFNAMSIZ);
	netdev->netdev_ops = &netdev_ops;
	eth_hw_addr_random(netdev);
	SET_NETDEV_DEV(netdev, &pdev->dev);
	return devm_register_netdev(&pdev->dev, netdev);
}

static int probe(struct pci_dev *pdev, const struct pci_device_id *id)
{
	const struct sim_function *function = sim_function_of(&pdev->dev);

	if (!function)
		return -ENODEV;
	/* Until it is enabled, its power state is unknown and the kernel warns at a reset. */
	return pcim_enable_device(pdev) ?: function->card.netdev[0] ? add_netdev(pdev, function) : 0;
}

static const struct pci_device_id ids[] = { { SIM_MATCH(SIM_SUBSYSTEM_PLAIN) }, {} };

struct pci_driver sim_driver = {
	.name = KBUILD_MODNAME,
	.id_table = ids,
	.probe = probe,
	.remove = pci_disable_sriov,
	.sriov_configure = pci_sriov_configure_simple,
};
