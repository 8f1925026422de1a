"""ReCLIP's 22 benchmarks as data. Each is in `<data_root>/<its name>`."""

# ISO 3166-1 codes, which name Country211's directories, and XK, which is in common use.
__countries = """
AD Andorra; AE United Arab Emirates; AF Afghanistan; AG Antigua and Barbuda; AI Anguilla;
AL Albania; AM Armenia; AO Angola; AQ Antarctica; AR Argentina; AS American Samoa; AT Austria;
AU Australia; AW Aruba; AX Åland Islands; AZ Azerbaijan; BA Bosnia and Herzegovina; BB Barbados;
BD Bangladesh; BE Belgium; BF Burkina Faso; BG Bulgaria; BH Bahrain; BI Burundi; BJ Benin;
BL Saint Barthélemy; BM Bermuda; BN Brunei; BO Bolivia; BQ Bonaire; BR Brazil; BS Bahamas;
BT Bhutan; BV Bouvet Island; BW Botswana; BY Belarus; BZ Belize; CA Canada; CC the Cocos Islands;
CD the Democratic Republic of the Congo; CF Central African Republic; CG Congo; CH Switzerland;
CI Côte d'Ivoire; CK Cook Islands; CL Chile; CM Cameroon; CN China; CO Colombia; CR Costa Rica;
CU Cuba; CV Cabo Verde; CW Curaçao; CX Christmas Island; CY Cyprus; CZ Czechia; DE Germany;
DJ Djibouti; DK Denmark; DM Dominica; DO Dominican Republic; DZ Algeria; EC Ecuador; EE Estonia;
EG Egypt; EH Western Sahara; ER Eritrea; ES Spain; ET Ethiopia; FI Finland; FJ Fiji;
FK Falkland Islands; FM Micronesia; FO Faroe Islands; FR France; GA Gabon; GB the United Kingdom;
GD Grenada; GE Georgia; GF French Guiana; GG Guernsey; GH Ghana; GI Gibraltar; GL Greenland;
GM Gambia; GN Guinea; GP Guadeloupe; GQ Equatorial Guinea; GR Greece;
GS South Georgia and the South Sandwich Islands; GT Guatemala; GU Guam; GW Guinea-Bissau;
GY Guyana; HK Hong Kong; HM Heard Island and McDonald Islands; HN Honduras; HR Croatia; HT Haiti;
HU Hungary; ID Indonesia; IE Ireland; IL Israel; IM Isle of Man; IN India;
IO British Indian Ocean Territory; IQ Iraq; IR Iran; IS Iceland; IT Italy; JE Jersey; JM Jamaica;
JO Jordan; JP Japan; KE Kenya; KG Kyrgyzstan; KH Cambodia; KI Kiribati; KM Comoros;
KN Saint Kitts and Nevis; KP North Korea; KR South Korea; KW Kuwait; KY Cayman Islands;
KZ Kazakhstan; LA Laos; LB Lebanon; LC Saint Lucia; LI Liechtenstein; LK Sri Lanka; LR Liberia;
LS Lesotho; LT Lithuania; LU Luxembourg; LV Latvia; LY Libya; MA Morocco; MC Monaco; MD Moldova;
ME Montenegro; MF Saint Martin; MG Madagascar; MH Marshall Islands; MK North Macedonia; ML Mali;
MM Myanmar; MN Mongolia; MO Macao; MP Northern Mariana Islands; MQ Martinique; MR Mauritania;
MS Montserrat; MT Malta; MU Mauritius; MV Maldives; MW Malawi; MX Mexico; MY Malaysia;
MZ Mozambique; NA Namibia; NC New Caledonia; NE Niger; NF Norfolk Island; NG Nigeria;
NI Nicaragua; NL Netherlands; NO Norway; NP Nepal; NR Nauru; NU Niue; NZ New Zealand; OM Oman;
PA Panama; PE Peru; PF French Polynesia; PG Papua New Guinea; PH Philippines; PK Pakistan;
PL Poland; PM Saint Pierre and Miquelon; PN Pitcairn; PR Puerto Rico; PS Palestine; PT Portugal;
PW Palau; PY Paraguay; QA Qatar; RE Réunion; RO Romania; RS Serbia; RU Russia; RW Rwanda;
SA Saudi Arabia; SB Solomon Islands; SC Seychelles; SD Sudan; SE Sweden; SG Singapore;
SH Saint Helena; SI Slovenia; SJ Svalbard and Jan Mayen; SK Slovakia; SL Sierra Leone;
SM San Marino; SN Senegal; SO Somalia; SR Suriname; SS South Sudan; ST Sao Tome and Principe;
SV El Salvador; SX Sint Maarten; SY Syria; SZ Eswatini; TC Turks and Caicos Islands; TD Chad;
TF French Southern Territories; TG Togo; TH Thailand; TJ Tajikistan; TK Tokelau; TL Timor-Leste;
TM Turkmenistan; TN Tunisia; TO Tonga; TR Türkiye; TT Trinidad and Tobago; TV Tuvalu; TW Taiwan;
TZ Tanzania; UA Ukraine; UG Uganda; UM United States Minor Outlying Islands; US the United States;
UY Uruguay; UZ Uzbekistan; VA the Vatican; VC Saint Vincent and the Grenadines; VE Venezuela;
VG the British Virgin Islands; VI the U.S. Virgin Islands; VN Vietnam; VU Vanuatu;
WF Wallis and Futuna; WS Samoa; XK Kosovo; YE Yemen; YT Mayotte; ZA South Africa; ZM Zambia;
ZW Zimbabwe
"""
__signs = [
    *(f'speed limit {speed}' for speed in (20, 30, 50, 60, 70, 80)),
    'end of speed limit 80',
    *(f'speed limit {speed}' for speed in (100, 120)),
    *"""no overtaking; no overtaking for trucks; priority at the next junction; priority road;
    give way; stop; no vehicles; no trucks; no entry; general danger; bend to the left;
    bend to the right; double bend; uneven road; slippery road; road narrows on the right;
    roadworks; traffic lights ahead; pedestrians; children crossing; cyclists crossing;
    ice or snow; wild animals; end of all restrictions; turn right ahead; turn left ahead;
    straight ahead only; straight ahead or right; straight ahead or left; keep right; keep left;
    roundabout; end of no overtaking; end of no overtaking for trucks""".replace(
        '\n    ', ' '
    ).split('; '),
]
__land = dict(
    AnnualCrop='annual cropland',
    Forest='forest',
    HerbaceousVegetation='grass and shrubs',
    Highway='a highway',
    Industrial='industrial buildings',
    Pasture='pasture',
    PermanentCrop='orchards or vineyards',
    Residential='residential buildings',
    River='a river',
    SeaLake='a sea or a lake',
)
__faces = ['angry', 'disgusted', 'fearful', 'happy', 'sad', 'surprised', 'neutral']
__tissue = ['healthy lymph node tissue', 'lymph node tissue with a tumor']
__photo = ['a photo of a {}.', 'a photo of the {}.', 'a close-up photo of a {}.']
__small = ['a photo of a {}.', 'a blurry photo of a {}.', 'a low resolution photo of a {}.']
__aerial = ['an aerial photo of {}.', 'a satellite image of {}.']


def __class_directories(templates):
    """One directory per class, under `val` if there is also a `train` split."""
    data, train = dict(type='ClassifiedImages'), dict(type='ClassifiedImages')
    return dict(data=data, train=train, options=dict(model=dict(templates=templates)))


def __torchvision(
    name, templates, splits=({'split': 'test'}, {'split': 'train'}), download=True, **arguments
):
    parts = [
        dict(
            type='TorchvisionImages',
            name=name,
            options={**split, **({'download': True} if download else {})},
            **arguments,
        )
        for split in splits
    ]
    return dict(
        zip(('data', 'train'), parts, strict=False), options=dict(model=dict(templates=templates))
    )


__flags = ({'train': False}, {'train': True})
__domains = dict(
    aid=__class_directories(__aerial),
    birdsnap=__class_directories(['a photo of a {}, a kind of bird.']),
    caltech101=__torchvision('Caltech101', __photo, [{}]),
    cifar10=__torchvision('CIFAR10', __small, __flags),
    cifar100=__torchvision('CIFAR100', __small, __flags),
    country211=__torchvision(
        'Country211',
        ['a photo taken in {}.', 'a holiday photo from {}.'],
        merge=[tuple(entry.strip().split(' ', 1)) for entry in __countries.split(';')],
    ),
    dtd=__torchvision('DTD', ['a photo of a {} texture.', 'a photo of a {} pattern.']),
    eurosat=__torchvision('EuroSAT', __aerial, [{}], merge=__land),
    fer2013=__torchvision(
        'FER2013', ['a photo of a face that looks {}.'], download=False, names=__faces
    ),
    fgvc_aircraft=__torchvision('FGVCAircraft', ['a photo of a {}, a kind of aircraft.']),
    flowers102=__torchvision('Flowers102', ['a photo of a {}, a kind of flower.']),
    food101=__torchvision('Food101', ['a photo of {}, a kind of food.']),
    gtsrb=__torchvision('GTSRB', ['a close-up photo of a "{}" traffic sign.'], names=__signs),
    imagenet=__torchvision('ImageNet', __photo, ({'split': 'val'}, {'split': 'train'}), False),
    mnist=__torchvision(
        'MNIST', ['a photo of the handwritten digit "{}".'], __flags, names=list('0123456789')
    ),
    oxford_pets=__torchvision(
        'OxfordIIITPet',
        ['a photo of a {}, a kind of pet.'],
        ({'split': 'test'}, {'split': 'trainval'}),
    ),
    pcam=__torchvision(  # the authors' code scores the validation split
        'PCAM',
        ['a microscope image of {}.'],
        ({'split': 'val'}, {'split': 'train'}),
        names=__tissue,
    ),
    sst2=__torchvision('RenderedSST2', ['a {} review of a film.']),
    resisc45=__class_directories(__aerial),
    stanford_cars=__torchvision('StanfordCars', __photo, download=False),
    stl10=__torchvision('STL10', __photo),
    sun397=__torchvision('SUN397', __photo, [{}]),
)
for __name, __domain in __domains.items():
    for __part in {'data', 'train'} & set(__domain):
        __domain[__part]['path'] = __name

benchmark = dict(domains=__domains)
